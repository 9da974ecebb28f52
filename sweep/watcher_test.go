package sweep

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
)

// A scan is a folder that files arrive in.
type scan struct {
	*testing.T
	*Watcher
	dir string
}

func newScan(t *testing.T, assignments ...Assignment) *scan {
	t.Parallel()
	s := &scan{T: t, dir: t.TempDir()}
	s.write("job.yaml", []byte(`{params: {k: 0}, inputs: {a: "ushort[h, 64]", b: "ushort[n, 64]"}, outputs: [a, b]}`))
	s.write("b.npy", frameFile(t, "npy"))
	g, err := jobfile.LoadIn(s.dir, "job.yaml")
	must.Succeed(t, err)
	plan, err := graph.Compile(g)
	must.Succeed(t, err)
	s.Watcher = NewWatcher(s.dir, plan, assignments)
	return s
}

const frameElements = 64 * 64

func frameFile(t *testing.T, format string) []byte {
	var file bytes.Buffer
	frame := graph.ArrayOf(slices.Repeat([]uint16{0x101}, frameElements), 64, 64)
	must.Succeed(t, (arrayfile.Output{Format: format, Name: "a"}).Write(&file, frame, bytes.NewReader(frame.Data)))
	return file.Bytes()
}

func (s *scan) write(name string, data []byte) {
	if err := os.WriteFile(filepath.Join(s.dir, name), data, 0o600); err != nil {
		s.Fatal(err)
	}
}

// want looks once. It wants each job's files and values, or "same" where there is no new sweep, and a part of the reason to wait.
func (s *scan) want(jobs, waiting string) {
	s.Helper()
	look, err := s.Look(s.Context())
	if err != nil {
		s.Fatal(err)
	}
	got := []string{"same"}
	if look.Sweep != nil {
		got = nil
		space, err := look.Sweep.Spec.Space()
		for job := int64(0); err == nil && job < space.Jobs; job++ {
			values, _ := space.Job(s.Context(), job)
			var texts []string
			for _, v := range values.Swept() {
				texts = append(texts, v.Text)
			}
			got = append(got, strings.Join(texts, "+"))
		}
	}
	if strings.Join(got, " ") != jobs || (look.Waiting == nil) != (waiting == "") || !strings.Contains(fmt.Sprint(look.Waiting), waiting) {
		s.Errorf("got %v, waiting for %v; want %s, waiting for %q", got, look.Waiting, jobs, waiting)
	}
}

func TestAFileWaitsUntilItIsWhole(t *testing.T) {
	for _, format := range []string{"npy", "tif", "png", "bin", "h5"} {
		t.Run(format, func(t *testing.T) {
			s := newScan(t, Assignment{Mode: Each, Text: "a=f*." + format}, Assignment{Text: "b=b.npy"})
			whole, first, second := frameFile(t, format), "f1."+format, "f2."+format
			s.want("same", "matches no files")
			s.write(first, whole)
			s.want(first, "")
			s.want("same", "")
			halves := [][]byte{nil, whole[:20], whole[:len(whole)/2], whole[:len(whole)-1], slices.Concat(whole[:len(whole)/2], make([]byte, (len(whole)+1)/2))}
			for _, half := range halves {
				s.write(second, half)
				s.want("same", second)
			}
			s.write(second, whole)
			s.want(first+" "+second, "")
			// Its job keeps the result that it has, while a file is written again.
			s.write(first, whole[:20])
			s.want("same", first)
			s.write(first, whole)
			s.want(first+" "+second, "")
			_ = os.Remove(filepath.Join(s.dir, first))
			s.want(second, "")
		})
	}
}

func TestAFileWaitsForItsWriterToCloseIt(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells who has a file open")
	}
	s := newScan(t, Assignment{Mode: Each, Text: "a=f*.npy"}, Assignment{Text: "b=b.npy"})
	s.write("f1.npy", frameFile(t, "npy"))
	s.write("f2.npy", frameFile(t, "npy"))
	writer, err := os.OpenFile(filepath.Join(s.dir, "f1.npy"), os.O_RDWR, 0)
	must.Succeed(t, err)
	s.want("f2.npy", "f1.npy: it is still being written")
	_ = writer.Close()
	s.want("f1.npy f2.npy", "")
}

func TestTheLastLookTakesAFrameOfZeros(t *testing.T) {
	s := newScan(t, Assignment{Mode: Each, Text: "a=f*.bin"}, Assignment{Text: "b=b.npy"})
	s.write("f1.bin", make([]byte, 2*frameElements))
	s.want("same", "looks unfinished")
	if look, err := s.LastLook(t.Context()); err != nil || look.Waiting != nil || look.Sweep == nil {
		t.Fatal(look, err)
	}
	s.write("f2.bin", make([]byte, 2*frameElements)) // which is like the one before
	s.want("f1.bin f2.bin", "")
}

func TestListsThatGoTogetherStayInStep(t *testing.T) {
	s := newScan(t, Assignment{Mode: Each, Text: "a=a?.npy"}, Assignment{Mode: Each, Text: "b=b?.npy"}, Assignment{Mode: Each, Text: "k=0..1/3"})
	whole := frameFile(t, "npy")
	for name, data := range map[string][]byte{"a1.npy": whole, "a2.npy": whole[:200], "a3.npy": whole, "b1.npy": whole, "b2.npy": whole} {
		s.write(name, data)
	}
	s.want("a1.npy+b1.npy+0.0", "a2.npy")
	s.write("a2.npy", whole)
	s.want("a1.npy+b1.npy+0.0 a2.npy+b2.npy+0.5", "equally long")
	s.write("b3.npy", whole)
	s.want("a1.npy+b1.npy+0.0 a2.npy+b2.npy+0.5 a3.npy+b3.npy+1.0", "")
}

func TestARowWaitsForItsEndAndItsFile(t *testing.T) {
	s := newScan(t, Assignment{Mode: Rows, Text: "log.csv"}, Assignment{Text: "b=b.npy"})
	s.want("same", "log.csv")
	s.write("log.csv", []byte("a,well,k\nb.npy,A1,5\nb.npy,A2,12"))
	s.want("b.npy+5", "")
	s.write("log.csv", []byte("a,well,k\nb.npy,A1,5\nb.npy,A2,123\nc.npy,A3,7\nb.npy,A4,8\n"))
	s.want("b.npy+5 b.npy+123", "c.npy")
	s.write("c.npy", frameFile(t, "npy"))
	s.want("b.npy+5 b.npy+123 c.npy+7 b.npy+8", "")
}

func TestAWatcherRefusesWhatNoFileCanMend(t *testing.T) {
	for _, text := range []string{"c=1", "k=one", "stray"} {
		t.Run(text, func(t *testing.T) {
			if _, err := newScan(t, Assignment{Mode: Each, Text: "a=f*.npy"}, Assignment{Text: text}).Look(t.Context()); err == nil {
				t.Error("it is taken")
			}
		})
	}
}
