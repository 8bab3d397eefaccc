// Package sealer runs Lotus's resource rules. Lotus's package of this name links the Rust prover,
// so the build overlays only its sched_resources.go on this folder, and this file has the rest.
package sealer

import (
	"sync"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/google/uuid"
)

// Room counts the tasks that the scheduler admits before it refuses one.
func Room(
	info storiface.WorkerInfo, task sealtasks.TaskType, proof abi.RegisteredSealProof, most int,
) int {
	active, kind := NewActiveResources(newTaskCounter()), task.SealTask(proof)
	need := info.Resources.ResourceSpec(proof, task)
	for count := range most {
		id := uuid.New()
		if !active.CanHandleRequest(id, kind, need, storiface.WorkerID{}, "test", info) {
			return count
		}
		active.Add(id, kind, info.Resources, need)
	}
	return most
}

const mib = 1 << 20

type silent struct{}

func (silent) Debugf(string, ...any) {}

var log silent

type WorkerHandle struct {
	Info              storiface.WorkerInfo
	lk, wndLk         sync.Mutex
	active, preparing *ActiveResources
	activeWindows     []struct{ Allocated *ActiveResources }
}
