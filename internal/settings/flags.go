package settings

import (
	"encoding"
	"fmt"
	"reflect"
)

// Flags returns the command line that gives another process the settings of source that are not zero.
func Flags[T any](source T) (flags []string, err error) {
	settings := reflect.ValueOf(source)
	for _, decl := range reflect.VisibleFields(settings.Type()) {
		field := settings.FieldByIndex(decl.Index)
		if !isSetting(decl) || field.IsZero() {
			continue
		}
		_, _, name, err := names(decl)
		if err != nil {
			return nil, err
		}
		for _, value := range valuesOf(field) {
			text, err := exactText(value)
			if err != nil {
				return nil, fmt.Errorf("settings: %s: %w", decl.Name, err)
			}
			flags = append(flags, "--"+name+"="+text)
		}
	}
	return flags, nil
}

func valuesOf(field reflect.Value) (values []reflect.Value) {
	if !isList(field.Type()) {
		return []reflect.Value{reflect.Indirect(field)}
	}
	for _, item := range field.Seq2() {
		values = append(values, item)
	}
	return values
}

// exactText prefers MarshalText to String, which may round.
func exactText(value reflect.Value) (string, error) {
	marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](value)
	if !ok {
		return fmt.Sprint(value), nil
	}
	text, err := marshaler.MarshalText()
	return string(text), err
}
