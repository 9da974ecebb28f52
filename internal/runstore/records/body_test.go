package records

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

func TestABodyOfAnyExtentsReadsTheSameNearAndFar(t *testing.T) {
	server, share, ctx := brokertest.Server(t), t.TempDir(), t.Context()
	cfg := server.Config()
	cfg.Spool = t.TempDir()
	near, far := must.Get(Open(ctx, brokertest.Connect(t, cfg))), must.Get(Open(ctx, server.Connect()))
	near.Access.Shares = []string{share}
	defer must.Get(near.Serve(near.Access))()
	must.Do(near.conn.NATS.Flush())
	must.Do(near.Access.Disk.Make("spooled", ""))
	pool, path := make([]byte, 3<<20), filepath.Join(share, "file")
	must.Get(rand.NewChaCha8([32]byte{}).Read(pool))
	must.Do(os.WriteFile(path, pool, 0o600))
	version := files.VersionOf(must.Get(os.Stat(path)))

	rapid.Check(t, func(t *rapid.T) {
		var parts []Body
		var want []byte
		for range rapid.IntRange(0, 4).Draw(t, "extents") {
			size := rapid.OneOf(rapid.Int64Range(0, 100), rapid.Int64Range(0, 2<<20+100)).Draw(t, "size")
			data := pool[len(parts):][:size]
			part := near.Refer(files.Range{Path: path, Offset: int64(len(parts)), Size: size, Version: version})
			if key := rapid.SampledFrom([]Key{"", "spooled", "sent"}).Draw(t, "key"); key != "" {
				part = must.Get(near.Upload(ctx, key, size, Bytes(data)))
			}
			parts, want = append(parts, part), append(want, data...)
		}
		subject := Key("sent").Outcome(Range{})
		must.Do(Put(ctx, near, Draft[int]{Subject: subject, Key: "sent", Body: near.Join(parts...)}))
		from := rapid.Int64Range(0, int64(len(want))).Draw(t, "from")
		n := rapid.Int64Range(0, int64(len(want))-from).Draw(t, "n")
		for _, s := range []*Streams{near, far} {
			_, body, err := Decode[int](ctx, must.Get(s.Get(ctx, subject)))
			var copied bytes.Buffer
			must.Do(errors.Join(err, body.Copy(ctx, &copied, from, n)))
			for _, got := range [][]byte{copied.Bytes(), must.Get(body.Slice(ctx, from, n)), must.Get(io.ReadAll(body.Open(ctx, from, n)))} {
				if !bytes.Equal(got, want[from:from+n]) {
					t.Fatal("the bytes differ")
				}
			}
		}
		must.Do(errors.Join(near.Join(parts...).Discard(ctx), near.Purge(ctx, subject)))
	})
}

func TestOnlyWhatWasSharedIsServed(t *testing.T) {
	server, dir, ctx := brokertest.Server(t), t.TempDir(), t.Context()
	near, far := must.Get(Open(ctx, server.Connect())), must.Get(Open(ctx, server.Connect()))
	share, secret := filepath.Join(dir, "share"), filepath.Join(dir, "secret")
	must.Do(errors.Join(os.Mkdir(share, 0o700), os.WriteFile(secret, []byte("secret"), 0o600),
		os.Symlink("../secret", filepath.Join(share, "link")), os.WriteFile(filepath.Join(share, "open"), []byte("open"), 0o600)))
	defer must.Get(near.Serve(&files.Access{Shares: []string{share}}))()
	must.Do(near.conn.NATS.Flush())
	read := func(path string) ([]byte, error) { return far.Refer(files.Range{Path: path, Size: 4}).Slice(ctx, 0, 4) }
	for _, path := range []string{secret, share + "/link", share + "/../secret", "spool/../" + secret} {
		if got := string(must.Get(read(share + "/open"))); got != "open" {
			t.Fatalf("the shared file reads as %q", got)
		}
		if _, err := read(path); !errors.Is(err, files.ErrOutOfReach) {
			t.Errorf("%s gave %v", path, err)
		}
	}

	// An answer must not become a stored record.
	nc, subject := far.conn.NATS, Key("run").Outcome(Range{})
	answers := must.Get(nc.SubscribeSync(subject))
	must.Do(nc.PublishRequest(findSubject, subject, must.Get(Encode(fileRequest{Path: share + "/open", Size: 4}))))
	if _, err := answers.NextMsg(200 * time.Millisecond); !errors.Is(err, nats.ErrTimeout) {
		t.Errorf("waiting on a stream's subject gave %v", err)
	}
}

func TestAListKeepsEveryVersion(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var extents []extent
		for nth, v := range rapid.SliceOf(rapid.Make[files.Version]()).Draw(t, "versions") {
			if rapid.Bool().Draw(t, "of format 3") {
				v = files.Version{Size: v.Size, Modified: v.Modified}
			}
			extents = append(extents, extent{start: int64(nth), size: 1, file: &files.Range{Path: "/a", Size: 1, Version: v}})
		}
		if again := must.Get(parseExtents(encodeExtents(extents))); !reflect.DeepEqual(again, extents) {
			t.Fatalf("%+v came back as %+v", extents, again)
		}
	})
}

func FuzzExtents(f *testing.F) {
	f.Add(encodeExtents([]extent{
		{size: 2, inline: []byte("ab")},
		{size: 9, blob: &blob{"key", "name", 4}},
		{size: 5, file: &files.Range{Path: "/a/b", Offset: 3, Version: files.Version{Size: 8, Modified: 1}}},
		{size: 5, file: &files.Range{Path: "/a/b", Version: files.Version{Size: 8, Modified: 1, Changed: 2, Inode: 1 << 63, Mount: 9, Settled: true}}},
		{size: 5, file: &files.Range{Path: "/a/c", Sums: []byte("sums")}},
		{size: 7, promise: &promise{"key", 3}},
		{size: 24, encoded: &encodedArray{Picture{Height: 2, Width: 2, Channels: 3, SampleSize: 2}, files.Range{Path: "/a/d", Size: 70}}},
		{size: 12, encoded: &encodedArray{ZarrChunk{chunks.Corner{Shape: []int{2, 3}, Chunk: []int{2, 4}, ElementSize: 2}}, files.Range{Path: "/a/e", Size: 9}}},
	}))
	f.Fuzz(func(t *testing.T, list []byte) {
		extents, err := parseExtents(list)
		if err != nil {
			return
		}
		if again := must.Get(parseExtents(encodeExtents(extents))); !reflect.DeepEqual(again, extents) {
			t.Fatalf("%+v came back as %+v", extents, again)
		}
		body := Body{extents: extents}
		p, filled := make([]byte, min(body.Size(), 1000)), 0
		for _, r := range body.reads(p, body.Size()-int64(len(p))) {
			filled += len(r.to)
		}
		if filled != len(p) {
			t.Fatalf("the reads fill %d of %d bytes", filled, len(p))
		}
	})
}

// A fileRemover reads one byte, removes a file, and reads the rest.
type fileRemover struct {
	bytes.Buffer
	path string
}

func (r *fileRemover) ReadFrom(from io.Reader) (int64, error) {
	must.Get(io.CopyN(&r.Buffer, from, 1))
	must.Do(os.Remove(r.path))
	return r.Buffer.ReadFrom(from)
}

// Each read of a distant file is a request, and io.Copy lets a writer ask for a few bytes at a time.
func TestAnOpenedBodyReadsAheadOfAWriterThatReadsForItself(t *testing.T) {
	share, ctx := t.TempDir(), t.Context()
	s := must.Get(Open(ctx, brokertest.Server(t).Connect()))
	s.Access.Shares = []string{share}
	to, want := &fileRemover{path: filepath.Join(share, "file")}, []byte("some bytes")
	must.Do(os.WriteFile(to.path, want, 0o600))
	body := s.Refer(files.Range{Path: to.path, Size: int64(len(want)), Version: files.VersionOf(must.Get(os.Stat(to.path)))})

	must.Get(io.Copy(to, body.Open(ctx, 0, body.Size())))
	if !bytes.Equal(to.Bytes(), want) {
		t.Fatalf("got %q", to.Bytes())
	}
}
