"""Two Curio processes, one for PoSt and one for sealing, as the manual advises."""

import json
import random
from base64 import b32encode
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import psycopg

from tests.curio.chain import MINER, MINER_ID
from tests.servers import free_ports

SECTOR_BYTES, DATA_BYTES = 2048, 2032

COMMON_LAYER = """
[Cuzk]
Address = "{prover}"
[Ingest]
SSRFAllowedHosts = ["{piece_server}"]
[Batching.PreCommit]
Timeout = "1s"
[Batching.Commit]
Timeout = "1s"
[Batching.Update]
Timeout = "1s"
"""
# Each process's layers, which come with Curio.
PROCESSES = {"post": "post", "seal": "seal,upgrade"}


class Cluster:
    def __init__(self, programs, chain, postgres, prover):
        self._programs, self._chain = programs, chain
        self._create_database(postgres)
        (programs.folder / "pieces").mkdir()
        handler = partial(SimpleHTTPRequestHandler, directory=programs.folder / "pieces")
        self._pieces = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self._piece_server = f"127.0.0.1:{self._pieces.server_port}"
        Thread(target=self._pieces.serve_forever, daemon=True).start()

        programs.run("curio", "config", "new-cluster", MINER)
        layer = COMMON_LAYER.format(prover=prover, piece_server=self._piece_server)
        (programs.folder / "cuzk.toml").write_text(layer)
        programs.run("curio", "config", "set", "--title=cuzk", "cuzk.toml")
        self._open_storage()
        for (name, layers), port in zip(PROCESSES.items(), free_ports(2), strict=True):
            options = "--nosync", f"--listen=127.0.0.1:{port}", f"--layers={layers},cuzk"
            programs.start(name, "curio", f"--repo-path={self._repo(name)}", "run", *options)

    def _create_database(self, postgres):
        """PostgreSQL stands in for YugabyteDB. Curio's schema has a fixed name."""
        server, name = urlsplit(postgres.new_database()), f"curio_{random.getrandbits(32)}"
        with psycopg.connect(server.geturl(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        url = server._replace(path=name, query="options=-csearch_path%3Dcurio").geturl()
        self._database = psycopg.connect(url, autocommit=True)
        self._programs.environment |= {
            "CURIO_DB_HOST": server.hostname,
            "CURIO_DB_PORT": str(server.port),
            "CURIO_DB_USER": server.username,
            "CURIO_DB_PASSWORD": server.password,
            "CURIO_DB_NAME": name,
            "CURIO_DB_LOAD_BALANCE": "false",
            "CURIO_DB_CASSANDRA_PORT": "0",
            "CURIO_DISABLE_F3": "1",
        }

    def _open_storage(self):
        """New sectors go beside the genesis sector, whose folder is read-only at first."""
        path = self._chain.sectors / "sectorstore.json"
        writable = {"CanSeal": True, "CanStore": True, "Weight": 10}
        path.write_text(json.dumps(json.loads(path.read_text()) | writable))

    def _repo(self, name):
        (repo := self._programs.folder / name).mkdir()
        storage = {"StoragePaths": [{"Path": str(self._chain.sectors)}]}
        (repo / "storage.json").write_text(json.dumps(storage))
        return repo

    def close(self):
        self._pieces.shutdown()
        self._pieces.server_close()
        self._database.close()

    def seal(self):
        """Start an empty sector, and return its number."""
        output = self._programs.run("curio", "seal", "start", "--now", "--cc", "--actor", MINER)
        return int(output.split()[-1])

    def snap(self, sector, deadline, partition):
        """Put a piece into a sector. Curio has no command for it, so add a deal's rows."""
        data = random.Random(sector).randbytes(DATA_BYTES)
        (self._programs.folder / "pieces/piece").write_bytes(data)
        manifest = {"CID": {"/": piece_cid(data)}, "Size": SECTOR_BYTES}
        values = {
            "miner": MINER_ID,
            "sector": sector,
            "deadline": deadline,
            "partition": partition,
            "cid": piece_cid(data),
            "size": SECTOR_BYTES,
            "url": f"http://{self._piece_server}/piece",
            "raw_size": DATA_BYTES,
            "manifest": json.dumps(manifest),
        }
        statements = [
            # Curio would look these up by itself, but only every few hours.
            """UPDATE sectors_meta SET deadline = %(deadline)s, partition = %(partition)s
               WHERE sp_id = %(miner)s AND sector_num = %(sector)s""",
            """INSERT INTO sectors_snap_pipeline (sp_id, sector_number, upgrade_proof)
               VALUES (%(miner)s, %(sector)s, 0)""",
            """INSERT INTO sectors_snap_initial_pieces (
                   sp_id, sector_number, created_at, piece_index, piece_cid, piece_size,
                   data_url, data_raw_size, data_delete_on_finalize,
                   direct_start_epoch, direct_end_epoch, direct_piece_activation_manifest)
               VALUES (%(miner)s, %(sector)s, now(), 0, %(cid)s, %(size)s,
                       %(url)s, %(raw_size)s, true, 1000, 600000, %(manifest)s)""",
        ]
        with self._database.transaction():
            for statement in statements:
                self._database.execute(statement, values)

    def failed_calls(self):
        """Return the name and the error of each task that failed in its call to cuzk."""
        query = "SELECT name, err FROM harmony_task_history WHERE NOT result AND err LIKE '%cuzk%'"
        return self._database.execute(query).fetchall()


def piece_cid(data):
    """The root of a binary SHA-256 tree over the data, in nodes of 254 bits, as a CID."""
    number, mask = int.from_bytes(data, "little"), (1 << 254) - 1
    nodes = [number >> start & mask for start in range(0, 8 * len(data), 254)]
    while len(nodes) > 1:
        pairs = zip(nodes[::2], nodes[1::2], strict=True)
        digests = [sha256((left | right << 256).to_bytes(64, "little")) for left, right in pairs]
        nodes = [int.from_bytes(digest.digest(), "little") & mask for digest in digests]
    prefix = bytes.fromhex("0181e203922020")  # Version 1, an unsealed commitment, 32 bytes.
    return "b" + b32encode(prefix + nodes[0].to_bytes(32, "little")).decode().lower().rstrip("=")
