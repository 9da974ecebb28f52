package main

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/settings"
)

var update = flag.Bool("update", false, "rewrite the table in docs/settings.md")

const (
	repository   = "../.."
	settingsPage = repository + "/docs/settings.md"
)

// The worker has every setting that submit has, so its options make the whole table.
func TestSettingsTable(t *testing.T) {
	var want strings.Builder
	want.WriteString("| Variable | Flag | Meaning |\n|---|---|---|\n")
	for _, variable := range os.Environ() { // a variable that is set hides its default
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "CLFLEET_") {
			t.Setenv(name, "")
		}
	}
	flags := pflag.NewFlagSet("worker", pflag.ContinueOnError)
	flags.SortFlags = false
	must.Succeed(t, settings.Bind(flags, new(defaults)))
	isList := map[string]bool{} // by description
	for _, field := range reflect.VisibleFields(reflect.TypeFor[options]()) {
		isList[field.Tag.Get("desc")] = field.Type.Kind() == reflect.Slice
	}
	flags.VisitAll(func(f *pflag.Flag) {
		description, variable, _ := strings.Cut(strings.TrimSuffix(f.Usage, ")"), " ($")
		meaning := strings.ReplaceAll(description, "`", "")
		if f.DefValue != "" {
			meaning += " (default " + f.DefValue + ")"
		}
		if isList[description] {
			meaning += "; a list"
		}
		fmt.Fprintf(&want, "| `%s` | `--%s` | %s |\n", variable, f.Name, meaning)
	})

	page := string(must.Get(os.ReadFile(settingsPage)))
	got := regexp.MustCompile(`(?m)^\| Variable \| Flag .*\n(\|.*\n)*`).FindString(page)
	switch {
	case got == want.String():
	case *update && got != "":
		must.Succeed(t, os.WriteFile(settingsPage, []byte(strings.Replace(page, got, want.String(), 1)), 0o644))
	default:
		t.Errorf("the table in docs/settings.md is out of date: run `go test ./cmd/worker -run SettingsTable -update`. It should be:\n%s", &want)
	}
}

// TestVariablesAreListed finds the variables that the programs read by name, and
// those of ours that deployment files set.
func TestVariablesAreListed(t *testing.T) {
	read := regexp.MustCompile(`os\.(?:Getenv|LookupEnv)\("(\w+)"\)`)
	set := regexp.MustCompile(`\b(CLFLEET_\w+)[=:]`)
	page, tree := string(must.Get(os.ReadFile(settingsPage))), os.DirFS(repository)
	for folder, pattern := range map[string]*regexp.Regexp{
		"cmd": read, "gpu": read, "internal": read, "jobs": read, "telemetry": read, "worker": read, "deploy": set, "docs": set,
	} {
		err := fs.WalkDir(tree, folder, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && strings.HasSuffix(name, "test"): // helpers for tests
				return fs.SkipDir
			case entry.IsDir(), strings.HasSuffix(name, "_test.go"), strings.HasPrefix(entry.Name(), "."):
				return nil
			}
			text, err := fs.ReadFile(tree, name)
			for _, match := range pattern.FindAllStringSubmatch(string(text), -1) {
				if !strings.Contains(page, "`"+match[1]+"`") {
					t.Errorf("%s uses %s, which docs/settings.md does not list", name, match[1])
				}
			}
			return err
		})
		if err != nil {
			t.Error(err)
		}
	}
}
