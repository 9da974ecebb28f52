// Package options checks the compiler options that a job may give.
package options

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// Options is a checked set of compiler options. Macros are kept from the driver's
// own option parser, which differs by vendor and could be led to read files.
type Options struct {
	Macros string // #define and #undef lines
	Flags  string
}

var plainFlags = []string{
	"-w", "-Werror", "-g",
	"-cl-single-precision-constant", "-cl-denorms-are-zero", "-cl-fp32-correctly-rounded-divide-sqrt",
	"-cl-opt-disable", "-cl-strict-aliasing", "-cl-uniform-work-group-size", "-cl-no-subgroup-ifp",
	"-cl-mad-enable", "-cl-no-signed-zeros", "-cl-unsafe-math-optimizations", "-cl-finite-math-only", "-cl-fast-relaxed-math",
	"-cl-kernel-arg-info", "-cl-nv-verbose",
}

var (
	valueFlag  = regexp.MustCompile(`^(-cl-std=CL(C\+\+)?[\d.]*|-cl-nv-(maxrregcount|opt-level)=\d+)$`)
	macroHead  = regexp.MustCompile(`^[A-Za-z_]\w*(\([\w, .]*\))?$`)
	headerName = regexp.MustCompile(`^"[^"\\]*[A-Za-z_][^"\\]*\.[A-Za-z]\w*"`)
)

// Parse checks compiler options against an allow-list.
func Parse(text string) (Options, error) {
	words, err := split(text)
	if err != nil {
		return Options{}, err
	}
	var macros strings.Builder
	var flags []string
	for i := 0; i < len(words); i++ {
		word := words[i]
		if (word == "-D" || word == "-U") && i+1 < len(words) {
			i++
			word += words[i]
		}
		switch {
		case strings.HasPrefix(word, "-D"), strings.HasPrefix(word, "-U"):
			line, err := macroLine(word)
			if err != nil {
				return Options{}, err
			}
			macros.WriteString(line)
		case slices.Contains(plainFlags, word), valueFlag.MatchString(word):
			flags = append(flags, word)
		case strings.HasPrefix(word, "-I"), strings.HasPrefix(word, "-i"):
			return Options{}, fmt.Errorf("the option %.60q would read a worker's files; list the folder under include, and the headers travel with the job", word)
		default:
			return Options{}, fmt.Errorf("the option %.60q is not allowed%s", word, expr.Suggest(word, slices.Concat(plainFlags, []string{"-D", "-U", "-cl-std=CL1.2"})))
		}
	}
	return Options{Macros: macros.String(), Flags: strings.Join(flags, " ")}, nil
}

func macroLine(option string) (string, error) {
	head, body, hasBody := strings.Cut(option[2:], "=")
	switch {
	case !macroHead.MatchString(head) || option[1] == 'U' && (hasBody || !expr.IsName(head)):
		return "", fmt.Errorf("the option %.60q does not name a macro", option)
	case strings.ContainsAny(body, "\r\n\x00") || strings.Contains(body, "/*") || endsInSplice(body):
		return "", fmt.Errorf("the value in the option %.60q must stay on one line, without a comment", option)
	case option[1] == 'U':
		return "#undef " + head + "\n", nil
	case !hasBody:
		body = "1"
	}
	return "#define " + head + " " + body + "\n", nil
}

func endsInSplice(line string) bool {
	line = strings.TrimSpace(line)
	return strings.HasSuffix(line, `\`) || strings.HasSuffix(line, "??/")
}

// split cuts text into words as a shell does. Double quotes around a file's name
// stay, since -DHEADER="a.h" can only be meant for an #include.
func split(text string) (words []string, err error) {
	var word []byte
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quote != '\'' && i+1 < len(text) && strings.IndexByte(`"'\ `, text[i+1]) >= 0:
			i++
			word = append(word, text[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' && headerName.MatchString(text[i:]):
			name := headerName.FindString(text[i:])
			word = append(word, name...)
			i += len(name) - 1
		case c == '"' || c == '\'':
			quote = c
		case c > ' ':
			word = append(word, c)
		case len(word) > 0:
			words = append(words, string(word))
			word = word[:0]
		}
	}
	if quote != 0 {
		return nil, errors.New("the options have a quote that is not closed")
	}
	if len(word) > 0 {
		words = append(words, string(word))
	}
	return words, nil
}
