package disk

import (
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Mount is a file system at one place in the tree.
type Mount struct {
	// ID is the same for all who have the same files there, on any machine that mounts
	// them in the same way. It is never 0, and it is part of a stored format.
	ID uint64
	// InventsInodes means that an untouched file may get another inode number.
	InventsInodes bool
}

var (
	// networkTypes are the file systems whose source names the same files on every machine.
	networkTypes = []string{"nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "cifs", "smb3"}
	// inventingTypes are those whose inode numbers may be the client's own.
	inventingTypes = []string{"fuse", "fuseblk", "virtiofs", "9p", "cifs", "smb3", "vfat", "exfat"}
)

// Mounts finds the mounts of many folders. It does not notice later mounts, and it is for one goroutine.
type Mounts struct {
	table    map[string]Mount // by the system's number
	byFolder map[string]Mount
}

// Of returns a folder's mount, or that of the nearest above it that exists. Where the system does not tell, the whole machine counts as one.
func (m *Mounts) Of(folder string) Mount {
	if m.table == nil {
		host, _ := os.Hostname() // without one, the devices still differ
		m.table, m.byFolder = parseMounts(mountTable(), host), map[string]Mount{}
	}
	if _, ok := m.byFolder[folder]; !ok {
		mount, listed := m.table[mountNumber(nearestFolder(folder))]
		if !listed {
			mount = m.table[""]
		}
		m.byFolder[folder] = mount
	}
	return m.byFolder[folder]
}

func nearestFolder(path string) string {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			break
		}
	}
	return path
}

// parseMounts reads the text of /proc/self/mountinfo. The empty number stands for the machine.
func parseMounts(text, host string) map[string]Mount {
	table := map[string]Mount{"": {ID: mountID(host)}}
	for line := range strings.Lines(text) {
		before, after, _ := strings.Cut(line, " - ")
		where, what := strings.Split(before, " "), strings.Split(after, " ")
		if len(where) < 5 || len(what) < 2 {
			continue
		}
		number, device, root, point := where[0], where[2], where[3], where[4]
		kind, _, _ := strings.Cut(what[0], ".") // as in fuse.sshfs
		source := what[1]
		if strings.HasPrefix(source, "/dev/") { // disks are named in the order in which they are found
			source = "/dev/"
		}
		names := []string{kind, source, root, point}
		if !slices.Contains(networkTypes, kind) {
			names = append(names, host)
			// A device's number may not outlast a restart, so it counts only where the source names nothing.
			if !strings.ContainsAny(source, "/:") {
				names = append(names, device)
			}
		}
		table[number] = Mount{ID: mountID(names...), InventsInodes: slices.Contains(inventingTypes, kind)}
	}
	return table
}

func mountID(names ...string) uint64 {
	sum := fnv.New64a()
	_, _ = fmt.Fprintf(sum, "%q", names) // a hash takes every write
	return max(sum.Sum64(), 1)
}
