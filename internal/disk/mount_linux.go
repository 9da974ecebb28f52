package disk

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func mountTable() string {
	text, _ := os.ReadFile("/proc/self/mountinfo") // without /proc, no mount is listed
	return string(text)
}

// mountNumber returns the number that mountTable has for a folder's mount, or none.
func mountNumber(folder string) string {
	fd, err := unix.Open(folder, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	text, _ := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	_, rest, _ := strings.Cut(string(text), "mnt_id:")
	number, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(number)
}

// Refresh makes the next Stat of a file say what its server has. A network file system may else answer from memory for a minute.
func Refresh(file *os.File) {
	conn, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Control(func(fd uintptr) { // whatever is wrong with the file fails the Stat too
		_ = unix.Statx(int(fd), "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
	})
}
