package sandbox

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/clfleet/clfleet/internal/must"
)

// TestMain lets this program be the confined one, as "confine DIR ADDRESS".
// DIR/cache is its own folder, and ADDRESS is the test's listener. As
// "confine-reader EXTRA FILE..." it prints the files that it can read.
func TestMain(m *testing.M) {
	switch os.Args[0] {
	case "confine":
		fmt.Println(Enter(filepath.Join(os.Args[1], "cache"), nil, append([]string{"confined"}, os.Args[1:]...)))
	case "confined":
		dir := os.Args[1]
		_, read := os.ReadFile(filepath.Join(dir, "token"))
		_, environ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", os.Getppid()))
		_, connect := net.Dial("tcp", os.Args[2])
		for name, err := range map[string]error{
			"read": read, "environ": environ, "connect": connect,
			"write":  os.WriteFile(filepath.Join(dir, "new"), nil, 0o600),
			"cache":  os.WriteFile(filepath.Join(dir, "cache", "new"), nil, 0o600),
			"signal": syscall.Kill(os.Getppid(), 0),
		} {
			if !errors.Is(err, os.ErrPermission) {
				fmt.Println(name)
			}
		}
	case "confine-reader":
		fmt.Println(Enter(".", os.Args[1:2], append([]string{"reader"}, os.Args[2:]...)))
	case "reader":
		for _, file := range os.Args[1:] {
			if _, err := os.ReadFile(file); err == nil {
				fmt.Println(file)
			}
		}
	default:
		os.Exit(m.Run())
	}
}

func TestConfinedProcessReachesOnlyItsOwnFolder(t *testing.T) {
	dir := t.TempDir()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, errors.Join(err, os.Mkdir(filepath.Join(dir, "cache"), 0o700), os.WriteFile(filepath.Join(dir, "token"), []byte("hush"), 0o600)))
	defer listener.Close()
	out, err := (&exec.Cmd{Path: Self, Args: []string{"confine", dir, listener.Addr().String()}}).Output()
	must.Succeed(t, err)
	want := []string{"cache"}
	for name, since := range map[string]int{"read": 1, "environ": 1, "write": 1, "connect": 4, "signal": 6} {
		if Version() < since {
			want = append(want, name)
		}
	}
	got := strings.Fields(string(out))
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("under Landlock %d it could %q, want %q", Version(), got, want)
	}
}

// install makes empty files under a folder, and returns their paths.
func install(t *testing.T, dir string, names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, write(t, filepath.Join(dir, name), nil))
	}
	return paths
}

func write(t *testing.T, path string, data []byte) string {
	must.Succeed(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)))
	return path
}

// library returns an ELF file that has nothing but a run path.
func library(t *testing.T, runPath string) []byte {
	type layout struct {
		Header   elf.Header64
		Sections [3]elf.Section64
		Dynamic  elf.Dyn64
	}
	var file layout
	file.Header = elf.Header64{
		Ident:   [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Version: uint32(elf.EV_CURRENT), Shoff: uint64(unsafe.Offsetof(file.Sections)), Shnum: 3, Shentsize: uint16(unsafe.Sizeof(elf.Section64{})),
	}
	file.Sections[1] = elf.Section64{Type: uint32(elf.SHT_DYNAMIC), Off: uint64(unsafe.Offsetof(file.Dynamic)), Size: uint64(unsafe.Sizeof(file.Dynamic)), Link: 2}
	file.Sections[2] = elf.Section64{Type: uint32(elf.SHT_STRTAB), Off: uint64(unsafe.Sizeof(file)), Size: uint64(len(runPath) + 1)}
	file.Dynamic.Tag = int64(elf.DT_RUNPATH)
	data, err := binary.Append(nil, binary.LittleEndian, file)
	must.Succeed(t, err)
	return append(data, runPath+"\x00"...)
}

// readConfined returns those of files that a confined process can read, when it may also read extra.
func readConfined(t *testing.T, extra string, files []string) []string {
	out, err := (&exec.Cmd{Path: Self, Args: append([]string{"confine-reader", extra}, files...), Dir: t.TempDir()}).Output()
	must.Succeed(t, err)
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
}

func TestDriverInAHomeFolderIsReadableAndNothingElseIs(t *testing.T) {
	home := filepath.Join(t.TempDir(), "a [home]")
	driver := write(t, filepath.Join(home, "lib/cpu/libdriver.so"), library(t, "$ORIGIN/..:."))
	entry := write(t, filepath.Join(home, "driver.icd"), []byte(driver+"\n"))
	drivers := install(t, home, "lib/libneeded.so.1.2", "lib/cpu/clbltfnz0.rtl", "lib/cpu/cllibraryz0.o", "lib/cpu/cl.cfg",
		"lib/cpu/pocl/libdevice.so", "lib/share/pocl/kernel.bc", "lib/bin/x86_64-conda-linux-gnu-ld")
	drivers = append(drivers, driver)
	own := install(t, home, "token", "lib/notes.social", "lib/folder.so/token", "lib/cpu/setup.cfg", "lib/cpu/main.o", "lib/cpu/pocl/token", "lib/bin/python")
	for name, variables := range map[string]map[string]string{
		"a folder":  {"OCL_ICD_VENDORS": home},
		"an entry":  {"OCL_ICD_VENDORS": entry},
		"a library": {"OCL_ICD_VENDORS": driver},
		"a path":    {"OPENCL_VENDOR_PATH": home},
		"a name":    {"OCL_ICD_FILENAMES": "libdriver.so", "LD_LIBRARY_PATH": home + "::.:" + filepath.Dir(driver)},
	} {
		t.Run(name, func(t *testing.T) {
			for variable, value := range variables {
				t.Setenv(variable, value)
			}
			files, want := slices.Concat(drivers, own), drivers
			if Version() == 0 {
				want = files
			}
			if got := readConfined(t, "", files); !slices.Equal(got, want) {
				t.Errorf("under Landlock %d it could read %q, want %q", Version(), got, want)
			}
		})
	}
}

func TestRefusalNamesThePathAndTheFlag(t *testing.T) {
	prefix := t.TempDir()
	files := install(t, prefix, "lib/libdriver.so", "data/tables.bin")
	t.Setenv("OCL_ICD_FILENAMES", files[0])
	needing := func(files ...string) error {
		return Refusal(func(readable string) bool { return slices.Equal(readConfined(t, readable, files), files) })
	}
	if err := needing(filepath.Join(prefix, "missing")); err != nil {
		t.Errorf("confinement was blamed for a missing file: %v", err)
	}
	message := fmt.Sprint(needing(files...))
	named := strings.Contains(message, files[0]) && strings.HasSuffix(message, "--driver-path "+prefix)
	if confined := Version() > 0; named != confined {
		t.Errorf("under Landlock %d the refusal is %s", Version(), message)
	}
}

func TestEnvironmentHasOnlyWhatDriversRead(t *testing.T) {
	passed := []string{"POCL_MAX_PTHREAD_COUNT=1", "POCL_DEVICES=basic", "OverrideDefaultFP64Settings=1", "IGC_EnableDPEmulation=1", "NAMED=1", "VENDOR_MODE=1"}
	hidden := []string{"NATS_URL=hush", "POCL_CACHE_DIR=/elsewhere", "NAMED_TOO=1", "PATHS=1"}
	got := Environment(slices.Concat(hidden, passed), "/cache", []string{"NAMED", "VENDOR_"})
	want := append(slices.Clone(passed), "PWD=/cache", "HOME=/cache", "TMPDIR=/cache", "XDG_CACHE_HOME=/cache")
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
