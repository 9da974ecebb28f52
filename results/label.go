package results

import (
	"cmp"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/jobs"
)

// maxLabel leaves room for a job number and an extension in 255 bytes.
const maxLabel = 224

// labels names each job's files. A label is one path element, whatever the
// stored file names are, and no two jobs share one.
type labels struct {
	first    jobs.Column // of those that sweep files
	stems    []string    // by its file; nil without one
	numbered bool        // each stem is followed by the job's number
	width    int
}

// sweptFiles returns the inputs that have a file for each item, in the order typed.
func sweptFiles(space *jobs.Space) (files []jobs.Column) {
	for _, c := range space.Columns {
		if c.Origin.PerJob {
			files = append(files, c)
		}
	}
	slices.SortStableFunc(files, func(a, b jobs.Column) int { return cmp.Compare(a.Origin.Order, b.Origin.Order) })
	return files
}

func newLabels(space *jobs.Space) *labels {
	l := &labels{width: len(strconv.FormatInt(max(0, space.Jobs-1), 10))}
	swept := sweptFiles(space)
	if swept == nil {
		return l
	}
	l.first = swept[0]
	files := l.first.Origin.Names
	l.numbered = space.Jobs > int64(len(files))
	l.stems = make([]string, len(files))
	stem := func(i int) string {
		if own := l.first.Origin.Labels; own != nil {
			return own[i]
		}
		return arrayfile.Stem(files[i])
	}
	for i := range files {
		l.stems[i] = safeLabel(stem(i))
	}
	for _, group := range clashes(l.stems) {
		shared := commonFolder(files, group)
		for _, i := range group {
			file := files[i][shared:]
			if l.first.Origin.Labels != nil { // which have the groups of a dataset's path
				file, _, _ = strings.Cut(file, ":/")
			}
			folders, _ := path.Split(file)
			l.stems[i] = safeLabel(folders + stem(i))
		}
	}
	// Folders do not tell img.png from img.npy.
	l.numbered = l.numbered || len(clashes(l.stems)) > 0
	return l
}

func (l *labels) of(job int64) string {
	if l.stems == nil {
		return padded(job, l.width)
	}
	stem := l.stems[l.first.Item(job)]
	if l.numbered {
		return stem + "-" + padded(job, l.width)
	}
	return stem
}

// clashes groups the indexes of the names that would be the same file.
func clashes(names []string) [][]int {
	firstOf := make(map[string]int, len(names))
	groups := map[int][]int{}
	for i, name := range names {
		if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
			name = strings.ToLower(name)
		}
		if first, ok := firstOf[name]; ok {
			groups[first] = append(groups[first], i)
		} else {
			firstOf[name] = i
		}
	}
	var all [][]int
	for first, rest := range groups {
		all = append(all, append(rest, first))
	}
	return all
}

// commonFolder is the length of the folder that holds all of a group's files.
func commonFolder(files []string, group []int) int {
	folder, _ := path.Split(files[group[0]])
	for folder != "" && slices.ContainsFunc(group, func(i int) bool { return !strings.HasPrefix(files[i], folder) }) {
		folder, _ = path.Split(folder[:len(folder)-1])
	}
	return len(folder)
}

func safeLabel(text string) string {
	reserved := `/\`
	if runtime.GOOS == "windows" {
		reserved += `<>:"|?*`
	}
	label := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r == utf8.RuneError || strings.ContainsRune(reserved, r) {
			return '_'
		}
		return r
	}, text)
	if len(label) > maxLabel {
		label = strings.ToValidUTF8(label[:maxLabel], "")
	}
	if label == "" || label[0] == '.' || isFormula(label) {
		return "_" + label
	}
	return label
}

// isFormula reports whether a spreadsheet that opens jobs.csv would call
// something for this cell. A name such as -10deg is left alone.
func isFormula(cell string) bool {
	cell = strings.TrimLeft(cell, " \t\r")
	return strings.HasPrefix(cell, "=") || strings.IndexAny(cell, "+-@") == 0 && strings.ContainsAny(cell, "(|!")
}

func padded(job int64, width int) string { return fmt.Sprintf("%0*d", width, job) }
