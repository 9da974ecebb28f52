package arrayfile

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
)

// zarr3Type finds a type by its name, which is NumPy's.
func zarr3Type(name string) (chunks.Type, bool) {
	for _, kind := range []byte("biufEc") {
		for size := 1; size <= 16; size *= 2 {
			t := chunks.Type{Kind: kind, Size: size}
			if t.String() == name && (t.IsNumber() || kind == 'c' && size >= 8) {
				return t, true
			}
		}
	}
	return chunks.Type{}, false
}

// parseZarr2Type reads a dtype, which is that of a .npy header but for its brackets.
func parseZarr2Type(text string) (chunks.Type, error) {
	if text == `"bfloat16"` { // TensorStore's
		return chunks.Type{Kind: 'E', Size: 2}, nil
	}
	l, err := parseLiteral(strings.NewReplacer(`\u003c`, "<", `\u003e`, ">").Replace(text))
	if err != nil {
		return chunks.Type{}, damagedZarr("dtype")
	}
	makeTuples(l.items)
	t, _, err := parseDtype(l)
	if err != nil || t.Size == 0 {
		return t, unsupportedZarr("data type", text)
	}
	return t, nil
}

// makeTuples writes a list of fields as Python would.
func makeTuples(fields []literal) {
	for i, field := range fields {
		if field.kind != '[' || len(field.items) < 2 {
			continue
		}
		fields[i].kind = '('
		makeTuples(field.items[1].items)
		if len(field.items) == 3 && field.items[2].kind == '[' {
			field.items[2].kind = '('
		}
	}
}

// parseFill returns a fill value as a chunk would have it, or nil for zero.
func parseFill(text json.RawMessage, t chunks.Type) (fill []byte, _ error) {
	var parts []json.RawMessage
	ok := true
	switch {
	case string(text) == "null" || string(text) == "0":
		return nil, nil
	case t.Kind == 'V': // in base64
		ok = json.Unmarshal(text, &fill) == nil
	case t.Kind == 'c' && t.Component().IsNumber():
		ok = json.Unmarshal(text, &parts) == nil
		for _, part := range parts {
			fill = append(fill, encodeNumber(string(part), t.Component())...)
		}
		ok = ok && len(parts) == 2
	case t.IsNumber():
		fill = encodeNumber(string(text), t)
	default: // no input takes this type
		return nil, nil
	}
	if !ok || len(fill) != t.Size {
		return nil, damagedZarr("fill_value")
	}
	return fill, nil
}

// encodeNumber returns nil if a value in JSON is not of the type.
func encodeNumber(text string, t chunks.Type) []byte {
	bits, err := parseBits(strings.Trim(text, `"`), t)
	if err != nil {
		return nil
	}
	number := binary.LittleEndian.AppendUint64(nil, bits)[:t.Size]
	if t.Swaps != nil {
		slices.Reverse(number)
	}
	return number
}

func parseBits(text string, t chunks.Type) (uint64, error) {
	digits, isHex := strings.CutPrefix(text, "0x")
	switch whole := strings.TrimSuffix(text, ".0"); {
	case isHex:
		return strconv.ParseUint(digits, 16, 8*t.Size)
	case t.Kind == 'b':
		return strconv.ParseUint(strings.NewReplacer("false", "0", "true", "1").Replace(text), 10, 1)
	case t.Kind == 'u':
		return strconv.ParseUint(whole, 10, 8*t.Size)
	case t.Kind == 'i':
		n, err := strconv.ParseInt(whole, 10, 8*t.Size)
		return uint64(n), err
	}
	x, err := strconv.ParseFloat(text, 64)
	if math.IsNaN(x) {
		x = math.Float64frombits(0x7ff8 << 48) // Go's own has a further bit
	}
	single := uint64(math.Float32bits(float32(x)))
	switch {
	case err != nil || t.Size == 8:
		return math.Float64bits(x), err
	case t.Size == 4:
		return single, nil
	case t.Kind == 'E': // rounded to the nearest, or else the even one
		return (single + 0x7fff + single>>16&1) >> 16, nil
	}
	var half [8]byte
	err = graph.Half.Put(half[:2], graph.Float(x))
	return binary.LittleEndian.Uint64(half[:]), err
}
