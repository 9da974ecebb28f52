//go:build !linux

package disk

import (
	"errors"
	"os"
)

func readACL(*os.File, string) acl { return nil }
func (acl) give(*os.File) error    { return errors.ErrUnsupported }
