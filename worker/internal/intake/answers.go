package intake

import (
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// answer says whether the device would take the batches of the run whose key is asked about.
func (in *Intake) answer(m *nats.Msg) {
	excuse, _ := in.passed.Peek(records.Key(m.Data))
	if illness := in.illness.Load(); illness != nil {
		excuse = "is unwell: " + *illness
	}
	var answer string
	if file, waits := in.awaited.Peek(records.Key(m.Data)); waits {
		answer = runstore.AnswerFile + file
	} else if excuse != "" {
		answer = fmt.Sprintf("%s on %s %.300s", in.device.Info.ID, in.device.Worker, excuse)
	} else if in.blocked.Load() > 0 {
		answer = runstore.AnswerFull
	}
	_ = m.Respond([]byte(answer)) // the asker times out
}

// Retire tells whoever asks that the device takes no more batches, and which runs it still works on.
func (in *Intake) Retire() {
	defer broker.Unsubscribe(in.answers...) // last, so that no run is left without an answer
	in.answers = nil
	for _, lane := range in.lanesInHand() {
		sub, _ := in.store.Conn.NATS.Subscribe(lane.Served(), func(m *nats.Msg) { // without it, the run seems to wait
			var answer string
			if !slices.Contains(in.lanesInHand(), lane) {
				answer = fmt.Sprintf("%s on %s is draining", in.device.Info.ID, in.device.Worker)
			}
			_ = m.Respond([]byte(answer)) // the asker times out
		})
		in.answers = append(in.answers, sub)
	}
}

// lanesInHand returns the main lane of each run that has a claim here.
func (in *Intake) lanesInHand() (lanes []records.Lane) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, r := range in.claims {
		if r != nil && !slices.Contains(lanes, r.stored.Root.Lane()) {
			lanes = append(lanes, r.stored.Root.Lane())
		}
	}
	return lanes
}
