package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// readACL returns nil where there is no such list.
func readACL(folder *os.File, name string) acl {
	size, err := unix.Fgetxattr(int(folder.Fd()), name, nil)
	if err != nil || size == 0 {
		return nil
	}
	list := make(acl, size)
	_, _ = unix.Fgetxattr(int(folder.Fd()), name, list) // nothing can then be given the zeros
	return list
}

func (list acl) give(file *os.File) error { return unix.Fsetxattr(int(file.Fd()), accessACL, list, 0) }
