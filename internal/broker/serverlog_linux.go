package broker

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"
)

const (
	logFile    = "broker.log"
	maxLogSize = 1 << 20
)

// serverLog keeps nats-server's warnings and errors in a small file. The log is
// also the only place where the server tells of a failed start or write.
type serverLog struct {
	file         *os.File
	fatal        atomic.Pointer[string]
	writeFailure atomic.Pointer[string]
}

func openLog() (*serverLog, error) {
	file, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	return &serverLog{file: file}, debug.SetCrashOutput(file, debug.CrashOptions{})
}

// write drops a line that it cannot store: the broker matters more than its log.
func (l *serverLog) write(level, format string, args []any) string {
	text := fmt.Sprintf(format, args...)
	if strings.Contains(strings.ToLower(text), "critical write error") || saysFull(text) {
		l.writeFailure.Store(&text)
	}
	if info, err := l.file.Stat(); err == nil && info.Size() > maxLogSize {
		_ = l.file.Truncate(0)
	}
	_, _ = fmt.Fprintln(l.file, time.Now().Format(time.RFC3339), level, text)
	return text
}

func (l *serverLog) Warnf(format string, args ...any)  { l.write("warning", format, args) }
func (l *serverLog) Errorf(format string, args ...any) { l.write("error", format, args) }
func (l *serverLog) Fatalf(format string, args ...any) {
	l.fatal.Store(new(l.write("fatal", format, args)))
}
func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}
