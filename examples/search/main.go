// Search adds jobs to a run while it reads that run's results:
//
//	go run ./examples/search
//
// It looks for the angle at which a ball flies farthest through air. A job throws
// one ball, and the best throw of each round decides where the next round aims.
package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

//go:embed ball.cl
var ball string

const (
	rounds = 4
	throws = 9 // a round
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := search(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func search(ctx context.Context) error {
	g, err := graph.New("ball").Code(ball).
		Param("angle", "45.0").Param("speed", "50.0").Param("drag", "0.01").
		Buffer("distance", "float[1]").
		Steps(graph.Kernel("fly(angle, speed, drag, distance)", "1")).
		Output("distance").
		Build()
	if err != nil {
		return err
	}
	client, err := jobs.Connect(ctx, jobs.Config{})
	if err != nil {
		return err
	}
	defer client.Close()
	run, err := client.Open(ctx, jobs.Spec{Graph: g})
	if err != nil {
		return err
	}
	// This machine's devices do the work, unless a worker serves the queue.
	stop, err := worker.Assist(ctx, run.Run, worker.Config{})
	if err != nil {
		return err
	}
	defer stop()

	if err := narrow(ctx, run); err != nil {
		return err
	}
	return run.Fetched(ctx)
}

// narrow adds a round of throws whenever the last one is complete, until it seals the run.
func narrow(ctx context.Context, run *jobs.Writer) error {
	var angles []float64 // by job number
	best, spacing, farthest := 45.0, 10.0, float32(0)
	aim := func() error {
		for i := range throws {
			angle := best + spacing*float64(i-throws/2)
			angles = append(angles, angle)
			if _, err := run.Add(ctx, jobs.Param("angle", graph.Float(angle))); err != nil {
				return err
			}
		}
		spacing /= throws / 2
		if len(angles) == rounds*throws {
			return run.Seal(ctx)
		}
		return nil
	}
	if err := aim(); err != nil {
		return err
	}

	landed := 0
	for result, err := range run.Results(ctx) {
		if err != nil {
			return err
		}
		if result.Failure != nil {
			return result.Failure
		}
		distance, err := graph.Elements[float32](result.Output("distance"))
		if err != nil {
			return err
		}
		if distance[0] > farthest {
			best, farthest = angles[result.Job], distance[0]
		}
		landed++
		if landed < len(angles) {
			continue
		}
		fmt.Printf("after %d throws: %.2f degrees, %.3f m\n", landed, best, farthest)
		if landed < rounds*throws {
			if err := aim(); err != nil {
				return err
			}
		}
	}
	return nil
}
