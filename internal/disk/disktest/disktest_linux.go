// Package disktest mounts folders with the faults of a cluster's file systems.
package disktest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	fusefs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// Faults are what a mount cannot do. Even without any, its locks do not show in another mount of the same folder.
type Faults struct {
	NoTimes, NoLinks, NoLocks bool
	// Tick, if set, is the step in which it keeps times. It is at most a second.
	Tick time.Duration
	// Quota, if set, bounds the bytes of all files. It does not show in the free space.
	Quota int64
}

// The server is the test's program, run as: serverName FOLDER MOUNT FAULTS. A process that served itself could deadlock.
const serverName = "disktest-server"

func init() {
	if os.Args[0] != serverName {
		return
	}
	folder, err := fusefs.NewLoopbackRoot(os.Args[1]) // which keeps inode numbers, as NFS does
	if err != nil {
		log.Fatal(err)
	}
	root := &node{folder.(*fusefs.LoopbackNode), &Faults{}}
	if err := json.Unmarshal([]byte(os.Args[3]), root.faults); err != nil {
		log.Fatal(err)
	}
	server, err := fusefs.Mount(os.Args[2], root, &fusefs.Options{MountOptions: fuse.MountOptions{
		DirectMountStrict: true, EnableLocks: root.faults.NoLocks, DisabledCapabilities: fuse.CAP_PASSTHROUGH,
	}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	server.Wait()
	os.Exit(0)
}

// Mount returns a view of a folder, which lasts as long as the test. That must have a mount namespace of its own.
func Mount(t testing.TB, folder string, faults Faults) string {
	t.Helper()
	mount := t.TempDir()
	text, _ := json.Marshal(faults) // it has only numbers and booleans
	server := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{serverName, folder, mount, string(text)},
		Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	out, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Unmount(mount, syscall.MNT_DETACH)
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	if !bufio.NewScanner(out).Scan() {
		t.Skip("this system allows no FUSE mounts")
	}
	return mount
}

type node struct {
	*fusefs.LoopbackNode
	faults *Faults
}

func (n *node) WrapChild(_ context.Context, child fusefs.InodeEmbedder) fusefs.InodeEmbedder {
	return &node{child.(*fusefs.LoopbackNode), n.faults}
}

func (n *node) Setattr(ctx context.Context, f fusefs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if _, sets := in.GetMTime(); sets && n.faults.NoTimes && in.Valid&fuse.FATTR_SIZE == 0 {
		return syscall.EPERM
	}
	defer n.round(&out.Attr)
	return n.LoopbackNode.Setattr(ctx, f, in, out)
}

func (n *node) Getattr(ctx context.Context, f fusefs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	defer n.round(&out.Attr)
	return n.LoopbackNode.Getattr(ctx, f, out)
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fusefs.Inode, syscall.Errno) {
	defer n.round(&out.Attr)
	return n.LoopbackNode.Lookup(ctx, name, out)
}

// Statx makes the kernel ask Getattr.
func (n *node) Statx(context.Context, fusefs.FileHandle, uint32, uint32, *fuse.StatxOut) syscall.Errno {
	return syscall.ENOSYS
}

func (n *node) round(a *fuse.Attr) {
	tick := uint32(max(n.faults.Tick, 1))
	a.Mtimensec -= a.Mtimensec % tick
	a.Ctimensec -= a.Ctimensec % tick
}

func (n *node) Link(ctx context.Context, target fusefs.InodeEmbedder, name string, out *fuse.EntryOut) (*fusefs.Inode, syscall.Errno) {
	if n.faults.NoLinks {
		return nil, syscall.EPERM
	}
	return n.LoopbackNode.Link(ctx, target, name, out)
}

func (n *node) Setlk(context.Context, fusefs.FileHandle, uint64, *fuse.FileLock, uint32) syscall.Errno {
	return syscall.ENOLCK
}

func (n *node) Setlkw(context.Context, fusefs.FileHandle, uint64, *fuse.FileLock, uint32) syscall.Errno {
	return syscall.ENOLCK
}

func (n *node) Write(ctx context.Context, f fusefs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	if n.passesQuota(ctx, f, offset+int64(len(data))) {
		return 0, syscall.EDQUOT
	}
	return f.(fusefs.FileWriter).Write(ctx, data, offset)
}

func (n *node) Allocate(ctx context.Context, f fusefs.FileHandle, offset, size uint64, mode uint32) syscall.Errno {
	if n.passesQuota(ctx, f, int64(offset+size)) {
		return syscall.EDQUOT
	}
	return f.(fusefs.FileAllocater).Allocate(ctx, offset, size, mode)
}

// passesQuota reports whether a file may not grow to a size.
func (n *node) passesQuota(ctx context.Context, f fusefs.FileHandle, size int64) bool {
	var now fuse.AttrOut
	if n.faults.Quota == 0 || f.(fusefs.FileGetattrer).Getattr(ctx, &now) != 0 || size <= int64(now.Size) {
		return false
	}
	return Used(n.RootData.Path)+size-int64(now.Size) > n.faults.Quota
}

// Used is the bytes that count against a folder's quota.
func Used(folder string) (bytes int64) {
	_ = filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() { // else it has just gone
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}
