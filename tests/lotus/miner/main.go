// A stand-in for lotus-miner, made of Lotus's own API types, RPC server, worker client and
// scheduling rules. Tests drive it through the methods of Control, at /control.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync"

	"github.com/filecoin-project/go-jsonrpc"
	"github.com/filecoin-project/go-jsonrpc/auth"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/api/client"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/google/uuid"
	"github.com/ipfs/go-cid"

	"miner/sealer"
)

// The operator's token, and the one that the miner makes for its calls to a worker.
const operatorToken, dialToken = "operator", "dial"

type Result struct {
	Method string
	Proof  []byte
	Error  *storiface.CallError
}

type Control struct {
	sync.Mutex
	worker  api.Worker
	session uuid.UUID
	info    storiface.WorkerInfo
	tasks   map[sealtasks.TaskType]struct{}
	results map[storiface.CallID]Result
}

func (c *Control) connect(ctx context.Context, url string) error {
	header := http.Header{"Authorization": {"Bearer " + dialToken}}
	worker, _, err := client.NewWorkerRPCV0(context.Background(), url, header)
	if err != nil {
		return err
	}
	version, err := worker.Version(ctx)
	if err != nil || !version.EqMajorMinor(api.WorkerAPIVersion0) {
		return fmt.Errorf("worker API version %s: %w", version, err)
	}
	session, sessionErr := worker.Session(ctx)
	info, infoErr := worker.Info(ctx)
	tasks, tasksErr := worker.TaskTypes(ctx)
	_, pathsErr := worker.Paths(ctx)
	if err := errors.Join(sessionErr, infoErr, tasksErr, pathsErr); err != nil {
		return err
	}
	c.Lock()
	defer c.Unlock()
	c.worker, c.session, c.info, c.tasks = worker, session, info, tasks
	return nil
}

func (c *Control) keep(call storiface.CallID, result Result) error {
	c.Lock()
	defer c.Unlock()
	c.results[call] = result
	return nil
}

// Session is that of the worker that joined last, or all zeros.
func (c *Control) Session() uuid.UUID {
	c.Lock()
	defer c.Unlock()
	return c.session
}

// Room is how many such tasks Lotus would run on the worker at once, up to 100.
func (c *Control) Room(task sealtasks.TaskType, proof abi.RegisteredSealProof, ownTable bool) int {
	info := c.info
	if !ownTable {
		info.Resources.Resources = nil
	}
	if _, offered := c.tasks[task]; !offered {
		return 0
	}
	return sealer.Room(info, task, proof, 100)
}

func (c *Control) Commit(
	ctx context.Context, miner abi.ActorID, number abi.SectorNumber,
	proof abi.RegisteredSealProof, c1 []byte,
) (storiface.CallID, error) {
	sector := storiface.SectorRef{ID: abi.SectorID{Miner: miner, Number: number}, ProofType: proof}
	return c.worker.SealCommit2(ctx, sector, c1)
}

func (c *Control) Update(
	ctx context.Context, miner abi.ActorID, number abi.SectorNumber,
	proof abi.RegisteredSealProof, key, sealed, unsealed cid.Cid, vanilla [][]byte,
) (storiface.CallID, error) {
	sector := storiface.SectorRef{ID: abi.SectorID{Miner: miner, Number: number}, ProofType: proof}
	return c.worker.ProveReplicaUpdate2(ctx, sector, key, sealed, unsealed, vanilla)
}

func (c *Control) Result(call storiface.CallID) *Result {
	c.Lock()
	defer c.Unlock()
	if result, found := c.results[call]; found {
		return &result
	}
	return nil
}

func permissions(_ context.Context, token string) ([]auth.Permission, error) {
	if token != operatorToken && token != dialToken {
		return nil, errors.New("JWT Verification failed")
	}
	return api.AllPermissions, nil
}

func minerAPI(c *Control) api.StorageMiner {
	var miner api.StorageMinerStruct
	session := uuid.New()
	common := &miner.CommonStruct.Internal
	common.AuthVerify = permissions
	common.Session = func(context.Context) (uuid.UUID, error) { return session, nil }
	common.Version = func(context.Context) (api.APIVersion, error) {
		return api.APIVersion{Version: "stand-in", APIVersion: api.MinerAPIVersion0}, nil
	}
	miner.Internal.WorkerConnect = c.connect
	miner.Internal.ReturnSealCommit2 = func(
		_ context.Context, call storiface.CallID, proof storiface.Proof, err *storiface.CallError,
	) error {
		return c.keep(call, Result{"ReturnSealCommit2", proof, err})
	}
	miner.Internal.ReturnProveReplicaUpdate2 = func(
		_ context.Context, call storiface.CallID, proof storiface.ReplicaUpdateProof,
		err *storiface.CallError,
	) error {
		return c.keep(call, Result{"ReturnProveReplicaUpdate2", proof, err})
	}
	return api.PermissionedStorMinerAPI(&miner)
}

func main() {
	control := &Control{results: map[storiface.CallID]Result{}}
	rpc, controls := jsonrpc.NewServer(jsonrpc.WithServerErrors(api.RPCErrors)), jsonrpc.NewServer()
	rpc.Register("Filecoin", minerAPI(control))
	controls.Register("Filecoin", control)
	routes := http.NewServeMux()
	routes.Handle("/rpc/v0", &auth.Handler{Verify: permissions, Next: rpc.ServeHTTP})
	routes.Handle("/control", controls)

	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	log.Fatal(http.Serve(listener, routes))
}
