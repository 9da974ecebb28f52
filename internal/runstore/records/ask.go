package records

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
)

// Ask puts a question to whoever listens on a subject, and waits so long for the first answer. hear takes each
// answer, and returns how long to wait for another. Silence is no error; a subject without listeners is nats.ErrNoResponders.
func (s *Streams) Ask(ctx context.Context, subject string, question []byte, wait time.Duration, hear func(*nats.Msg) time.Duration) error {
	nc := s.conn.NATS
	answers, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return err
	}
	defer answers.Unsubscribe()
	if err := nc.PublishRequest(subject, answers.Subject, question); err != nil {
		return err
	}
	for wait > 0 {
		waiting, cancel := context.WithTimeout(ctx, wait)
		answer, err := answers.NextMsgWithContext(waiting)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return ctx.Err()
		}
		if err != nil {
			return err
		}
		wait = hear(answer)
	}
	return nil
}
