package sharedlib

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func put(t *testing.T, path string, content []byte) string {
	t.Helper()
	must.Succeed(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.Succeed(t, os.WriteFile(path, content, 0o700))
	return path
}

func systemLibrary(t *testing.T, name string) []byte {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/*/" + name)
	if found == nil {
		t.Fatalf("%s is not installed", name)
	}
	return must.Get(os.ReadFile(found[0]))
}

func deactivate(t *testing.T) {
	for _, variable := range []string{linkerVariable, pathVariable, "CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH"} {
		t.Setenv(variable, "")
	}
}

func load[T any](source Source, functions *T) error {
	return Load("libnone", map[string]Source{"linux": source}, functions)
}

func TestAFailureHasTheLinkersReasonsAndTheCure(t *testing.T) {
	deactivate(t)
	packages := t.TempDir()
	t.Setenv(pathVariable, packages)
	put(t, packages+"/conda-meta/history", nil)
	damaged := put(t, packages+"/lib/libnone.so.1", []byte("damaged"))
	err := load(Source{Files: []string{"libnone.so.2", "libnone.so.1"}, Install: "`get libnone`"}, &struct{}{})
	if want := "reading it needs libnone, which does not load (" + damaged + ": file too short); install it with `get libnone`"; err == nil || err.Error() != want {
		t.Errorf("got the error %v", err)
	}
	err = load(Source{Files: []string{"libnone.so.3"}}, &struct{}{})
	if err == nil || !strings.Contains(err.Error(), "(libnone.so.3: cannot open shared object file") {
		t.Errorf("got the error %v", err)
	}
}

func TestTheFirstSymbolThatExistsIsBound(t *testing.T) {
	var c struct {
		Abs  func(int32) int32 `symbol:"clfleet_none abs toupper"`
		None func()            `symbol:"clfleet_new clfleet_old"`
	}
	err := load(Source{Files: []string{"libc.so.6"}}, &c)
	if err == nil || !strings.Contains(err.Error(), "libc.so.6: it is too old, and lacks clfleet_new") {
		t.Errorf("got the error %v", err)
	}
	if got := c.Abs(-3); got != 3 {
		t.Errorf("abs(-3) is %d", got)
	}
}

func TestAnOptionalSymbolMayBeMissing(t *testing.T) {
	var c struct {
		Abs  func(int32) int32 `symbol:"abs"          optional:"true"`
		None func()            `symbol:"clfleet_none" optional:"true"`
	}
	c.None = func() {}
	if err := load(Source{Files: []string{"libc.so.6"}}, &c); err != nil || c.None != nil || c.Abs(-3) != 3 {
		t.Errorf("got %+v and the error %v", c, err)
	}
}

func TestAWheelServesWhereTheSystemsLibraryIsTooOld(t *testing.T) {
	deactivate(t)
	environment := t.TempDir()
	t.Setenv("VIRTUAL_ENV", environment)
	// As in a wheel, what it needs has a name that the system does not know, and is on no run path.
	const needed, renamed = "libjpeg.so.62", "libjpeg-0a.so"
	folder := environment + "/lib/python3.12/site-packages/pillow.libs/"
	for name, source := range map[string]string{"libtiff-0b.so.6": "libtiff.so.6", renamed: "libjpeg.so.[68]*"} {
		library := bytes.ReplaceAll(systemLibrary(t, source), []byte(needed), []byte(renamed))
		put(t, folder+name, library)
	}
	var c struct {
		Version func() string `symbol:"TIFFGetVersion"`
	}
	must.Succeed(t, load(Source{Files: []string{"libc.so.6"}, Wheel: "pillow.libs/libtiff-*.so*"}, &c))
	if version := c.Version(); !strings.HasPrefix(version, "LIBTIFF") {
		t.Errorf("its version is %q", version)
	}
}

func TestTheOrderOfTheSearch(t *testing.T) {
	deactivate(t)
	root := filepath.Join(t.TempDir(), "a [home]")
	given, conda := put(t, root+"/given/libx.so", nil), put(t, root+"/conda/lib/libx.so", nil)
	wheel := put(t, root+"/venv/lib/python3.12/site-packages/x.libs/libx-1.so", nil)
	put(t, root+"/conda/conda-meta/history", nil)
	put(t, root+"/venv/pyvenv.cfg", []byte("home = "+root+"/conda/bin\n"))
	put(t, root+"/venv/lib/libx.so", nil)
	t.Setenv(linkerVariable, root+"/given")
	t.Setenv("VIRTUAL_ENV", root+"/venv")
	source := Source{Files: []string{"libx.so"}, Wheel: "x.libs/libx-*"}
	if got := source.candidates(); !slices.Equal(got, []string{given, conda, "libx.so", wheel}) {
		t.Errorf("got %q", got)
	}
	source.SystemFirst = true
	if got := source.candidates(); !slices.Equal(got, []string{"libx.so", conda}) {
		t.Errorf("with the system first, got %q", got)
	}
}

func TestTheWorkingFolderIsNeverSearched(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, file := range []string{"conda-meta/history", "libx.so", "lib/libx.so", "x.libs/libx-1.so"} {
		put(t, file, systemLibrary(t, "libdeflate.so.0"))
	}
	for _, variable := range []string{linkerVariable, pathVariable, "CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH"} {
		t.Setenv(variable, "/none::.")
	}
	err := load(Source{Files: []string{"libx.so"}, Wheel: "x.libs/libx-*"}, &struct{}{})
	if err == nil || !strings.Contains(err.Error(), "(libx.so is not loaded from the working folder") {
		t.Errorf("got the error %v", err)
	}
	if got := Variables(); !slices.Equal(got, []string{"LD_LIBRARY_PATH=/none", "CLFLEET_LIBRARY_PATH=/none"}) {
		t.Errorf("a child would get %q", got)
	}
}

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "print-roots" {
		_, _ = os.Stdout.WriteString(strings.Join(roots(), ":"))
		return
	}
	m.Run()
}

func TestAProgramFindsTheEnvironmentThatItIsIn(t *testing.T) {
	deactivate(t)
	self := must.Get(os.ReadFile("/proc/self/exe"))
	for mark, isOne := range map[string]bool{
		"conda-meta/history": true, "pyvenv.cfg": true, "clfleet-1.dist-info/RECORD": true,
		"lib/python3.12/site-packages/clfleet-1.dist-info/RECORD": true, "go.mod": false,
	} {
		root, link := must.Get(filepath.EvalSymlinks(t.TempDir())), t.TempDir()+"/print-roots"
		put(t, filepath.Join(root, mark), nil)
		must.Succeed(t, os.Symlink(put(t, root+"/bin/submit", self), link))
		if got := string(must.Get(exec.CommandContext(t.Context(), link).Output())); (got == root) != isOne {
			t.Errorf("beside %s it searches %q", mark, got)
		}
		must.Succeed(t, os.Chmod(root, 0o777|os.ModeSticky))
		if got := string(must.Get(exec.CommandContext(t.Context(), link).Output())); got != "" {
			t.Errorf("in a folder like /tmp it searches %q", got)
		}
	}
}
