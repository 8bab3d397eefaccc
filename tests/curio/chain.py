"""A private 2 KiB network of one Lotus daemon, and the questions that the test asks of it."""

import json
from base64 import b64decode, b64encode
from contextlib import suppress

import httpx

from tests.servers import free_ports

# A miner's id fixes when its proving period starts. This one's first deadline opens at epoch 154,
# which leaves time to seal a sector for it.
MINER_ID = 1001
MINER = f"t0{MINER_ID}"
# Another miner holds most of the power and never mines. Ours then wins about one epoch in four,
# which a CPU can keep up with.
IDLE_MINER, IDLE_SECTORS = "t01000", 14
DEADLINE_EPOCHS = 60

# The miner actor's method numbers.
SUBMIT_WINDOWED_POST, DISPUTE_WINDOWED_POST = 5, 24
PROVE_COMMIT_SECTORS, PROVE_REPLICA_UPDATES = 34, 35

HEAD = None  # As a tipset's key, this means the newest.


class Chain:
    def __init__(self, programs):
        self._programs = programs
        self.sectors = programs.folder / MINER
        programs.environment |= {
            "LOTUS_PATH": str(programs.folder / "lotus"),
            "LOTUS_LIBP2P_LISTENADDRESSES": "/ip4/127.0.0.1/tcp/0",
            "LOTUS_LIBP2P_DISABLENATPORTMAP": "true",
            "LOTUS_DISABLE_F3_SUBSYSTEM": "1",
            "LOTUS_XX_HEIGHT": "1000000",  # Or the network upgrades to unreleased actors.
        }
        self._write_genesis()
        [self._port] = free_ports(1)
        genesis = "--lotus-make-genesis=genesis.car", "--genesis-template=genesis.json"
        programs.start(
            "lotus", "lotus", "daemon", "--bootstrap=false", f"--api={self._port}", *genesis
        )
        programs.until(self._answers, "Lotus")
        key = bytes.fromhex((self.sectors / f"pre-seal-{MINER}.key").read_text())
        self._worker = self.call("WalletImport", json.loads(key))

    def _write_genesis(self):
        run = self._programs.run
        run("lotus-seed", "genesis", "new", "genesis.json")
        for miner, options in {
            IDLE_MINER: ["--fake-sectors", f"--num-sectors={IDLE_SECTORS}"],
            MINER: ["--num-sectors=1"],
        }.items():
            run("lotus-seed", f"--sector-dir={miner}", "pre-seal", "--miner-addr", miner, *options)
            manifest = f"{miner}/pre-seal-{miner}.json"
            run("lotus-seed", "genesis", "add-miner", "genesis.json", manifest)

    def _answers(self):
        with suppress(FileNotFoundError, httpx.TransportError):
            return self.call("ChainHead")

    def call(self, method, *parameters):
        token = (self._programs.folder / "lotus/token").read_text()
        reply = httpx.post(
            f"http://127.0.0.1:{self._port}/rpc/v1",
            json={"jsonrpc": "2.0", "id": 1, "method": f"Filecoin.{method}", "params": parameters},
            headers={"Authorization": f"Bearer {token}"},
            timeout=300,
            trust_env=False,
        ).json()
        assert "error" not in reply, reply
        return reply.get("result")

    def height(self):
        return self.call("ChainHead")["Height"]

    def await_height(self, height):
        self._programs.until(lambda: self.height() >= height, f"epoch {height}")

    def winning_posts(self):
        """Return the proof in each block after the genesis."""
        proofs, tipset = [], self.call("ChainHead")
        while tipset["Height"]:
            [block] = tipset["Blocks"]
            proofs += [b64decode(proof["ProofBytes"]) for proof in block["WinPoStProof"]]
            tipset = self.call("ChainGetTipSet", block["Parents"])
        return proofs

    def sector(self, number):
        return self.call("StateSectorGetInfo", MINER, number, HEAD)

    def is_active(self, number):
        """A new sector becomes active with its first WindowPoSt."""
        active = self.call("StateMinerActiveSectors", MINER, HEAD) or []
        return number in [sector["SectorNumber"] for sector in active]

    def opening_of(self, deadline):
        """Return the epoch at which a deadline next opens, or opened if it is open now."""
        now = self.call("StateMinerProvingDeadline", MINER, HEAD)
        deadlines_ahead = (deadline - now["Index"]) % now["WPoStPeriodDeadlines"]
        return now["Open"] + deadlines_ahead * DEADLINE_EPOCHS

    def newest_message(self, method):
        """Return the miner's newest message of a method, and the tipset before its block."""
        tipset = self.call("ChainHead")
        while tipset["Height"]:
            parent = tipset["Blocks"][0]["Parents"]
            for entry in self.call("ChainGetMessagesInTipset", tipset["Cids"]) or []:
                if (entry["Message"]["To"], entry["Message"]["Method"]) == (MINER, method):
                    return entry["Message"], parent
            tipset = self.call("ChainGetTipSet", parent)
        raise AssertionError(f"the chain has no message of method {method}")

    def rehearse(self, message, parameters, tipset=HEAD):
        """Run a message after a tipset's own without sending it. Return its error, if any."""
        fields = {name: message[name] for name in ("From", "To", "Method", "Value")}
        fields["Params"] = b64encode(parameters).decode()
        return self.call("StateCall", fields, tipset)["Error"]

    def dispute(self, deadline):
        """Have the chain verify a closed deadline's first WindowPoSt, and return its answer."""
        message = {"From": self._worker, "To": MINER, "Method": DISPUTE_WINDOWED_POST, "Value": "0"}
        assert deadline < 24, "CBOR writes only smaller numbers in one byte"
        return self.rehearse(message, bytes([0x82, deadline, 0]))
