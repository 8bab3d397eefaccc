"""A link to a miner, on a service with the stand-in engine."""

from contextlib import closing, contextmanager

from tests.filecoin.test_chain import cid
from tests.golden_cases import golden_request

C1, SNAP = golden_request("porep-2k-a"), golden_request("snap-2k")
SNAP_CIDS = [
    cid(SNAP.comm_r_old.hex()),
    cid(SNAP.comm_r_new.hex()),
    cid(SNAP.comm_d_new.hex(), "0181e203922020"),
]


@contextmanager
def linked(start, miner_port, token="operator", **flags):
    info = f"MINER_API_INFO={token}:/ip4/127.0.0.1/tcp/{miner_port}/http"
    rig = start(lotus_miner=info, lotus_listen="127.0.0.1:0", **flags)
    with closing(rig):
        rig.link = rig.service._lotus
        yield rig
