package intake

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// checkFoldersEvery is how long it takes to notice that a folder has filled up, or has been mended.
const checkFoldersEvery = 5 * time.Second

// folderCheck is whether a device has anywhere to store a run's results.
type folderCheck struct {
	mu      sync.Mutex
	checked time.Time
	full    bool
	said    bool
}

// CanStore reports whether the run's results have room where this worker can put them. It says so once if that is the broker.
func (c *Claim) CanStore(ctx context.Context) bool {
	if c.direct != nil {
		return true
	}
	in, check := c.intake, &c.run.folders
	check.mu.Lock()
	defer check.mu.Unlock()
	if time.Since(check.checked) < checkFoldersEvery {
		return !check.full
	}
	if check.full {
		in.passed.Remove(c.batch.Lane.Key)
	}
	check.checked, check.full = time.Now(), false
	reason := c.Run.CheckFolders()
	if reason == nil {
		return true
	}
	if !check.said {
		check.said = true
		level := slog.LevelWarn
		if in.store.Conn.Spool == "" && c.Run.Root.Place.Folder == "" { // as on any machine that shares no file system
			level = slog.LevelInfo
		}
		in.store.Conn.Logger().Log(ctx, level, "the run's results must go through the broker", "run", c.Run.Root.ID, "reason", reason)
	}
	if err := c.Run.ClaimBroker(ctx); errors.Is(err, records.ErrFull) { // storing the results meets any other error too
		excuse := fmt.Sprintf("would overfill the broker (%v), as %v", err, reason)
		check.full = true
		in.passed.Add(c.batch.Lane.Key, excuse)
		c.noteRefusal(excuse)
	}
	return !check.full
}
