// Package settings turns the fields of a struct into CLFLEET_* variables and
// flags of the same names, so that each setting is defined once.
//
// The field MaxQueues is CLFLEET_MAX_QUEUES and --max-queues. The fields of an
// embedded struct count as the outer struct's own; those of a named struct take
// its name as a prefix. A field is a string, a bool, a number, a time.Duration
// or an encoding.TextUnmarshaler, a slice of one (a repeatable flag,
// a comma-separated variable), or a pointer to one, which stays nil until the
// setting is given. Tags:
//
//	desc:"..."      the help text; a `quoted` word names the flag's value
//	secret:"true"   a variable without a flag, whose value is never printed
//	ignored:"true"  not a setting
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/kelseyhightower/envconfig"
	"github.com/spf13/pflag"
)

const prefix = "CLFLEET"

// Setting describes one setting, for a table in the docs.
type Setting struct {
	Variable    string // CLFLEET_MAX_QUEUES
	Flag        string // max-queues; empty for a secret
	Default     string // empty where it is the zero value, and for a secret
	Description string
	Repeatable  bool
}

// Bind fills *target, which holds the defaults, from the environment, and adds
// a flag for each setting. A flag wins over its variable, and an empty variable
// counts as unset. The flags are added even when a variable is bad, so that the
// caller can still print help.
func Bind[T any](flags *pflag.FlagSet, target *T) error {
	fields, err := gather(prefix, reflect.ValueOf(target).Elem())
	if err != nil {
		return err
	}
	var errs []error
	for _, f := range fields {
		if os.Getenv(f.Variable) != "" {
			// A variable may hold a URL with a password, and an earlier Bind may
			// have put it in the target: help shows no default for it.
			f.Default = ""
			errs = append(errs, f.load())
		}
		if f.Flag == "" {
			continue
		}
		flag := flags.VarPF(&flagValue{field: f.value}, f.Flag, "", f.tag.Get("desc")+" ($"+f.Variable+")")
		flag.DefValue = f.Default
		if scalarType(f.value.Type()).Kind() == reflect.Bool {
			flag.NoOptDefVal = "true"
		}
	}
	return errors.Join(errs...)
}

// List describes the settings of defaults in the order of its fields. It does
// not read the environment.
func List[T any](defaults T) ([]Setting, error) {
	fields, err := gather(prefix, reflect.ValueOf(&defaults).Elem())
	if err != nil {
		return nil, err
	}
	list := make([]Setting, len(fields))
	for i, f := range fields {
		list[i] = f.Setting
	}
	return list, nil
}

// field is a setting and the place that holds it.
type field struct {
	Setting
	prefix, name string // what envconfig makes Variable from
	tag          reflect.StructTag
	value        reflect.Value
}

func gather(scope string, parent reflect.Value) ([]field, error) {
	var fields []field
	for decl, value := range parent.Fields() {
		if decl.Tag.Get("ignored") == "true" || !decl.IsExported() && !decl.Anonymous {
			continue
		}
		f := field{prefix: scope, name: decl.Name, tag: decl.Tag, value: value}
		if !decl.Anonymous {
			if err := f.describe(); err != nil {
				return nil, err
			}
		}
		switch {
		case !decl.Anonymous && parser(reflect.New(scalarType(decl.Type))) != nil:
			fields = append(fields, f)
		case decl.Type.Kind() == reflect.Struct:
			inner, err := gather(cmp.Or(f.Variable, scope), value)
			if err != nil {
				return nil, err
			}
			fields = append(fields, inner...)
		default:
			return nil, fmt.Errorf("settings: %s.%s: a %s cannot be a setting; tag it ignored:\"true\"", parent.Type(), decl.Name, decl.Type)
		}
	}
	return fields, nil
}

func (f *field) describe() error {
	var key strings.Builder
	if err := envconfig.Usagef(f.prefix, f.spec(reflect.TypeFor[string]()).Interface(), &key, "{{range .}}{{.Key}}{{end}}"); err != nil {
		return fmt.Errorf("settings: %s: %w", f.name, err)
	}
	f.Variable = key.String()
	f.Description = strings.ReplaceAll(f.tag.Get("desc"), "`", "")
	f.Repeatable = isList(f.value.Type())
	if f.tag.Get("secret") != "true" {
		f.Flag = strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(f.Variable, prefix+"_"), "_", "-"))
		f.Default = format(f.value)
	}
	return nil
}

// spec points to a new struct with this one field, for envconfig. Building it
// here means that no setting can forget the split_words tag.
func (f *field) spec(t reflect.Type) reflect.Value {
	return reflect.New(reflect.StructOf([]reflect.StructField{{Name: f.name, Type: t, Tag: `split_words:"true"`}}))
}

// load sets the field from its variable. envconfig supplies the text and splits
// lists; the flag's parser converts it, so both accept the same spellings.
func (f *field) load() error {
	t := reflect.TypeFor[string]()
	if f.Repeatable {
		t = reflect.SliceOf(t)
	}
	spec := f.spec(t)
	if err := envconfig.Process(f.prefix, spec.Interface()); err != nil {
		return fmt.Errorf("%s: %w", f.Variable, err)
	}
	texts, ok := reflect.TypeAssert[[]string](spec.Elem().Field(0))
	if !ok {
		texts = []string{spec.Elem().Field(0).String()}
	}
	value := flagValue{field: f.value}
	for _, text := range texts {
		if f.Repeatable {
			text = strings.TrimSpace(text)
		}
		if err := value.Set(text); err != nil {
			if f.Flag == "" {
				return fmt.Errorf("%s is not a valid %s", f.Variable, value.Type())
			}
			return fmt.Errorf("%s=%q: %w", f.Variable, text, err)
		}
	}
	return nil
}
