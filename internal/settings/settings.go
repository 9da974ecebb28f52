// Package settings turns the fields of a struct into CLFLEET_* variables and
// flags of the same names, so that each setting is defined once.
//
// The field MaxQueues is CLFLEET_MAX_QUEUES and --max-queues. The fields of an
// embedded struct count as the outer struct's own. A field is a string, a bool, a
// number, a time.Duration or an encoding.TextUnmarshaler, a slice of one (a repeatable
// flag, a comma-separated variable), or a pointer to one, which stays nil until the
// setting is given. Tags:
//
//	desc:"..."      the help text; a `quoted` word names the flag's value
//	ignored:"true"  not a setting
package settings

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/kelseyhightower/envconfig"
	"github.com/spf13/pflag"
)

const prefix = "CLFLEET"

// Bind fills *target, which holds the defaults, from the environment, and adds
// a flag for each setting. A flag wins over its variable, and an empty variable
// counts as unset. The flags are added even when a variable is bad, so that the
// caller can still print help.
func Bind[T any](flags *pflag.FlagSet, target *T) error {
	var errs []error
	settings := reflect.ValueOf(target).Elem()
	for _, decl := range reflect.VisibleFields(settings.Type()) {
		if isSetting(decl) {
			errs = append(errs, bind(flags, decl, settings.FieldByIndex(decl.Index)))
		}
	}
	return errors.Join(errs...)
}

func bind(flags *pflag.FlagSet, decl reflect.StructField, field reflect.Value) error {
	if parser(reflect.New(scalarType(decl.Type))) == nil {
		return fmt.Errorf("settings: %s: a %s cannot be a setting; tag it ignored:\"true\"", decl.Name, decl.Type)
	}
	spec, variable, name, err := names(decl)
	if err != nil {
		return err
	}
	flag := flags.VarPF(&flagValue{field: field}, name, "", decl.Tag.Get("desc")+" ($"+variable+")")
	if scalarType(decl.Type).Kind() == reflect.Bool {
		flag.NoOptDefVal = "true"
	}

	if err := envconfig.Process(prefix, spec.Interface()); err != nil {
		return fmt.Errorf("%s: %w", variable, err)
	}
	text := spec.Elem().Field(0).String()
	if text == "" || isList(decl.Type) && strings.TrimSpace(text) == "" {
		return nil
	}
	// A variable may hold a URL with a password, and an earlier Bind may
	// have put it in the target: help shows no default for it.
	flag.DefValue = ""
	return load(field, variable, text)
}

// Flags returns the command line that gives another process the settings of source that are not zero.
func Flags[T any](source T) (flags []string, err error) {
	settings := reflect.ValueOf(source)
	for _, decl := range reflect.VisibleFields(settings.Type()) {
		if !isSetting(decl) {
			continue
		}
		_, _, name, err := names(decl)
		if err != nil {
			return nil, err
		}
		for _, text := range textsOf(settings.FieldByIndex(decl.Index)) {
			flags = append(flags, "--"+name+"="+text)
		}
	}
	return flags, nil
}

// names returns a setting's variable and flag, and a struct of that one field, as text, for
// envconfig. Building it here means that no setting can forget the split_words tag.
func names(decl reflect.StructField) (spec reflect.Value, variable, flag string, err error) {
	spec = reflect.New(reflect.StructOf([]reflect.StructField{{Name: decl.Name, Type: reflect.TypeFor[string](), Tag: `split_words:"true"`}}))
	var key strings.Builder
	if err := envconfig.Usagef(prefix, spec.Interface(), &key, "{{range .}}{{.Key}}{{end}}"); err != nil {
		return spec, "", "", fmt.Errorf("settings: %s: %w", decl.Name, err)
	}
	variable = key.String()
	return spec, variable, strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(variable, prefix+"_"), "_", "-")), nil
}

func isSetting(decl reflect.StructField) bool {
	return decl.IsExported() && !decl.Anonymous && decl.Tag.Get("ignored") != "true"
}

// load sets a field from its variable. The flag's parser converts the text, so both accept the same spellings.
func load(field reflect.Value, variable, text string) error {
	texts := []string{text}
	if isList(field.Type()) {
		texts = strings.Split(text, ",")
		for i := range texts {
			texts[i] = strings.TrimSpace(texts[i])
		}
	}
	value := flagValue{field: field}
	for _, text := range texts {
		if err := value.Set(text); err != nil {
			return fmt.Errorf("%s=%q: %w", variable, text, err)
		}
	}
	return nil
}
