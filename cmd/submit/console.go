package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
)

// console prints results to standard output and all else to standard error,
// around a progress bar. File names, build logs and printf text come from
// users, so no control character passes through it.
type console struct {
	mu  sync.Mutex
	bar *progressbar.ProgressBar // nil unless one is showing
}

func (c *console) write(w io.Writer, text string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear() // its next update draws it again
	}
	_, err := io.WriteString(w, tell.Printable(text))
	return err
}

// Write takes whole log lines.
func (c *console) Write(p []byte) (int, error) { return len(p), c.write(os.Stderr, string(p)) }

// say tells the user something that is not the command's result.
func (c *console) say(format string, args ...any) {
	_ = c.write(os.Stderr, tell.Line(format, args...)) // there is nowhere else to say it
}

func (c *console) note(text string) { c.say("%s", tell.Note(text)) }

func (c *console) waiting(reason string) { c.say("waiting: %s", reason) }

func (c *console) print(format string, args ...any) error {
	return c.write(os.Stdout, tell.Line(format, args...))
}

func (c *console) printJSON(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return c.write(os.Stdout, text.String())
}

// table lines up rows of cells.
func table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = tell.Printable(strings.Join(strings.Fields(cell), " "))
		}
		_, _ = fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t")) // to memory
	}
	_ = w.Flush()
	return text.String()
}

// progress moves the bar, which only a terminal gets.
func (c *console) progress(settled, total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	total = max(total, settled, 1)
	switch {
	case c.bar != nil:
		c.bar.ChangeMax64(total)
	case term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb":
		c.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(os.Stderr),
			progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(),
			progressbar.OptionShowIts(),
			progressbar.OptionSetItsString("jobs"),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish(),
		)
	default:
		return
	}
	_ = c.bar.Set64(settled) // only decoration is lost
}

func (c *console) endProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
		c.bar = nil
	}
}
