package disk

import (
	"encoding/binary"
	"io/fs"
)

// An acl is a POSIX access control list, as Linux stores it: a header, and entries with a tag, permissions and an id.
type acl []byte

// A folder may have a list of its own, and one for what is made in it.
const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// setGroup sets what the file's own group may do.
func (list acl) setGroup(permissions fs.FileMode) {
	const header, entry, ownGroup = 4, 8, 4
	for at := header; at+entry <= len(list); at += entry {
		if binary.LittleEndian.Uint16(list[at:]) == ownGroup {
			binary.LittleEndian.PutUint16(list[at+2:], uint16(permissions))
		}
	}
}
