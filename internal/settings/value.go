package settings

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// flagValue is a pflag.Value that writes to a field.
type flagValue struct {
	field reflect.Value
	given bool // a list's first value replaces what the field held
}

func (v *flagValue) Set(text string) error {
	t := v.field.Type()
	parsed := reflect.New(scalarType(t))
	if err := parser(parsed)(text); err != nil {
		return err
	}
	switch {
	case isList(t):
		if !v.given {
			v.field.SetZero()
		}
		v.field.Set(reflect.Append(v.field, parsed.Elem()))
	case t.Kind() == reflect.Pointer:
		v.field.Set(parsed)
	default:
		v.field.Set(parsed.Elem())
	}
	v.given = true
	return nil
}

func (v *flagValue) Type() string {
	return strings.ToLower(scalarType(v.field.Type()).Name())
}

func isList(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// scalarType is the type of one value given for a field of type t.
func scalarType(t reflect.Type) reflect.Type {
	if isList(t) || t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// parser returns a function that parses text into *target, or nil where that
// type has no text form.
func parser(target reflect.Value) func(text string) error {
	if u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](target); ok {
		return func(text string) error { return u.UnmarshalText([]byte(text)) }
	}
	v := target.Elem()
	switch {
	case v.Type() == reflect.TypeFor[time.Duration]():
		return into(v, time.ParseDuration, "want a duration such as 500ms, 30s or 2h")
	case v.Kind() == reflect.String:
		return func(text string) error { v.SetString(text); return nil }
	case v.Kind() == reflect.Bool:
		return into(v, strconv.ParseBool, "want true or false")
	case v.CanInt():
		return into(v, func(s string) (int64, error) { return strconv.ParseInt(s, 10, v.Type().Bits()) }, "want a whole number")
	case v.CanFloat():
		return into(v, func(s string) (float64, error) { return strconv.ParseFloat(s, v.Type().Bits()) }, "want a number such as 0.5")
	}
	return nil
}

func into[T any](v reflect.Value, parse func(string) (T, error), want string) func(string) error {
	return func(text string) error {
		x, err := parse(text)
		switch {
		case errors.Is(err, strconv.ErrRange):
			return strconv.ErrRange
		case err != nil:
			return errors.New(want)
		}
		v.Set(reflect.ValueOf(x).Convert(v.Type()))
		return nil
	}
}

// String writes the field as a variable would give it.
func (v *flagValue) String() string { return strings.Join(textsOf(v.field), ",") }

// textsOf returns what would have to be given for a field's value, which is nothing for a zero one.
func textsOf(field reflect.Value) (texts []string) {
	if field.IsZero() {
		return nil
	}
	if !isList(field.Type()) {
		return []string{exactText(reflect.Indirect(field))}
	}
	for _, item := range field.Seq2() {
		texts = append(texts, exactText(item))
	}
	return texts
}

// exactText prefers MarshalText to String, which may round.
func exactText(value reflect.Value) string {
	if marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](value); ok {
		text, _ := marshaler.MarshalText() // sizes and levels always have one
		return string(text)
	}
	return fmt.Sprint(value)
}
