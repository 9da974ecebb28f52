package telemetry

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"regexp"

	"google.golang.org/protobuf/encoding/protojson"
)

// idField matches an id in compact JSON. Users' text cannot imitate one, since
// the quotes in a string are escaped and no object has keys of a user's choosing.
var idField = regexp.MustCompile(`Id":"[A-Za-z0-9+/=]+"`)

// WriteOTLP writes OTLP/JSON, one TracesData a line. OTLP departs from
// protobuf's JSON in two ways: enums are numbers, and ids are hex, not base64.
func WriteOTLP(w io.Writer, t *Trace) error {
	var line bytes.Buffer
	for _, data := range t.Data {
		loose, err := protojson.MarshalOptions{UseEnumNumbers: true}.Marshal(data)
		if err != nil {
			return err
		}
		line.Reset()
		if err := json.Compact(&line, loose); err != nil { // protojson varies its spacing on purpose.
			return err
		}
		line.WriteByte('\n')
		if _, err := w.Write(idField.ReplaceAllFunc(line.Bytes(), hexID)); err != nil {
			return err
		}
	}
	return nil
}

func hexID(field []byte) []byte {
	id, _ := base64.StdEncoding.AppendDecode(nil, field[len(`Id":"`):len(field)-1]) // protojson has just encoded it.
	return fmt.Appendf(nil, `Id":"%s"`, hex.EncodeToString(id))
}
