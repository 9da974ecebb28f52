package arrayfile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
)

const maxZarrMetadataBytes = 64 << 20

// A zarrNode is the metadata of an array or a group.
type zarrNode struct {
	folder string
	file   *chunks.File
	fields jsonObject // all that the file has

	Version    int             `json:"zarr_format"`
	Shape      []int           `json:"shape"`
	Fill       json.RawMessage `json:"fill_value"`
	Attributes jsonObject      `json:"attributes"`

	// Version 2
	Dtype      json.RawMessage `json:"dtype"`
	Chunks     []int           `json:"chunks"`
	Order      string          `json:"order"`
	Filters    []zarrSettings  `json:"filters"`
	Compressor *zarrSettings   `json:"compressor"`
	Separator  string          `json:"dimension_separator"`

	// Version 3
	NodeType     string          `json:"node_type"`
	DataType     zarrExtension   `json:"data_type"`
	Grid         zarrExtension   `json:"chunk_grid"`
	Keys         zarrExtension   `json:"chunk_key_encoding"`
	Codecs       []zarrExtension `json:"codecs"`
	Transformers []zarrExtension `json:"storage_transformers"`
}

type jsonObject map[string]json.RawMessage

var zarr3Fields = strings.Fields(`zarr_format node_type shape data_type chunk_grid chunk_key_encoding
	fill_value codecs attributes storage_transformers dimension_names`)

// A zarrExtension is a codec, a grid or the like, in version 3.
type zarrExtension struct {
	Name     string       `json:"name"`
	Settings zarrSettings `json:"configuration"`
}

// zarrSettings has those of all extensions that are read.
type zarrSettings struct {
	ID            string          `json:"id"` // the name, in version 2
	Chunk         []int           `json:"chunk_shape"`
	Separator     string          `json:"separator"`
	Order         json.RawMessage `json:"order"`
	Endian        string          `json:"endian"`
	ElementSize   *int            `json:"elementsize"`
	Location      string          `json:"location"`
	Codecs        json.RawMessage `json:"codecs"`
	IndexCodecs   json.RawMessage `json:"index_codecs"`
	IndexLocation string          `json:"index_location"`
}

// UnmarshalJSON also takes a bare name.
func (e *zarrExtension) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &e.Name)
	}
	type object zarrExtension
	return json.Unmarshal(text, (*object)(e))
}

// readZarrNode returns errNoArray for a folder that has no metadata.
func readZarrNode(folder string) (*zarrNode, error) {
	for _, name := range []string{"zarr.json", ".zarray", ".zgroup"} {
		n := &zarrNode{folder: folder}
		var text []byte
		var err error
		if n.file, text, err = readJSON(inFolder(folder, name)); err != nil {
			return nil, err
		} else if n.file == nil {
			continue
		}
		if err := n.parse(text); err != nil {
			return nil, fmt.Errorf("its %s is damaged: %w", name, err)
		}
		switch name {
		case "zarr.json":
			return n, nil
		case ".zgroup":
			n.NodeType = "group"
		}
		file, text, err := readJSON(inFolder(folder, ".zattrs"))
		if err != nil {
			return nil, err
		}
		if file != nil && json.Unmarshal(text, &n.Attributes) != nil {
			return nil, errors.New("its .zattrs is damaged")
		}
		return n, nil
	}
	return nil, errNoArray
}

func (n *zarrNode) parse(text []byte) error {
	if err := json.Unmarshal(text, &n.fields); err != nil {
		return err
	}
	return json.Unmarshal(text, n)
}

// Python writes NaN and Infinity without quotes, which JSON does not allow.
var stringOrNonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// readJSON returns no file if there is none.
func readJSON(path string) (file *chunks.File, text []byte, err error) {
	if file, err = statZarrFile(path); file == nil {
		return nil, nil, err
	}
	if file.Version.Size > maxZarrMetadataBytes {
		return nil, nil, chunks.Unsupported("%s is larger than the limit of %d MiB", path, maxZarrMetadataBytes>>20)
	}
	text = make([]byte, file.Version.Size)
	err = chunks.Files{}.ReadAt(context.Background(), text, file, 0)
	if !json.Valid(text) {
		text = stringOrNonNumber.ReplaceAllFunc(text, func(word []byte) []byte {
			if word[0] == '"' {
				return word
			}
			return fmt.Appendf(nil, "%q", word)
		})
	}
	return file, text, err
}

func (n *zarrNode) isGroup() bool { return n.NodeType == "group" }

// levels returns the paths of an OME-Zarr image's arrays, from the finest on.
func (n *zarrNode) levels() (paths []string) {
	var ome struct {
		Multiscales []struct{ Datasets []struct{ Path string } }
	}
	if json.Unmarshal(n.Attributes["ome"], &ome) != nil && json.Unmarshal(n.Attributes["multiscales"], &ome.Multiscales) != nil {
		return nil
	}
	for _, image := range ome.Multiscales {
		for _, level := range image.Datasets {
			paths = append(paths, level.Path)
		}
	}
	return paths
}

func (n *zarrNode) array() (z *zarrArray, err error) {
	if len(n.Shape) > chunks.MaxRank {
		return nil, chunks.Unsupported("it has more than the limit of %d axes", chunks.MaxRank)
	}
	z = &zarrArray{folder: n.folder, axes: chunks.Axes(len(n.Shape))}
	switch n.Version {
	case 2:
		err = n.describe2(z)
	case 3:
		err = n.describe3(z)
	default:
		err = unsupportedZarr("version", fmt.Sprint(n.Version))
	}
	if err != nil {
		return nil, err
	}
	if _, ok := chunks.Product(n.Shape, z.grid.Type.Size); !ok || n.Shape == nil || len(z.grid.Chunk) != len(n.Shape) {
		return nil, damagedZarr("shape")
	}
	if z.separator != "." && z.separator != "/" {
		return nil, damagedZarr("separator")
	}
	z.grid.Shape, z.grid.Chunk = permuted(n.Shape, z.axes), permuted(z.grid.Chunk, z.axes)
	z.grid.Fill, err = parseFill(n.Fill, z.grid.Type)
	return z, err
}

func unsupportedZarr(kind, name string) error {
	return chunks.Unsupported("it has the Zarr %s %.60q, which is not read", kind, name)
}

func damagedZarr(field string) error {
	return fmt.Errorf("its metadata is damaged: it has no valid %s", field)
}

func (n *zarrNode) describe2(z *zarrArray) (err error) {
	z.grid.Chunk, z.separator = n.Chunks, cmp.Or(n.Separator, ".")
	if n.Separator == "" && hasNestedChunks(n.folder) {
		z.separator = "/"
	}
	if n.Order == "F" {
		slices.Reverse(z.axes)
	} else if n.Order != "C" {
		return damagedZarr("order")
	}
	if n.Compressor != nil {
		n.Filters = append(n.Filters, *n.Compressor)
	}
	for _, filter := range n.Filters {
		if err := z.addByteCodec(filter.ID, filter); err != nil {
			return err
		}
	}
	z.grid.Type, err = parseZarr2Type(string(n.Dtype))
	return err
}

func (n *zarrNode) describe3(z *zarrArray) error {
	for _, name := range slices.Sorted(maps.Keys(n.fields)) {
		var field jsonObject
		if !slices.Contains(zarr3Fields, name) && (json.Unmarshal(n.fields[name], &field) != nil || string(field["must_understand"]) != "false") {
			return unsupportedZarr("field", name)
		}
	}
	var known bool
	switch z.grid.Type, known = zarr3Type(n.DataType.Name); {
	case n.NodeType != "array":
		return damagedZarr("node_type")
	case !known:
		return unsupportedZarr("data type", n.DataType.Name)
	case len(n.Transformers) > 0:
		return unsupportedZarr("storage transformer", n.Transformers[0].Name)
	case n.Grid.Name != "regular":
		return unsupportedZarr("chunk grid", n.Grid.Name)
	case len(n.Grid.Settings.Chunk) != len(n.Shape):
		return damagedZarr("chunk_shape")
	case n.Keys.Name == "default":
		z.prefix, z.separator = "c", cmp.Or(n.Keys.Settings.Separator, "/")
	case n.Keys.Name == "v2":
		z.separator = cmp.Or(n.Keys.Settings.Separator, ".")
	default:
		return unsupportedZarr("key encoding", n.Keys.Name)
	}
	z.grid.Chunk = n.Grid.Settings.Chunk
	return z.addCodecs(n.Codecs)
}

// addCodecs takes a list of version 3: any transposes, one codec that makes bytes, and any that encode those.
// Until the last is added, the grid's Chunk has the array's order of axes.
func (z *zarrArray) addCodecs(codecs []zarrExtension) error {
	for ; len(codecs) > 0 && codecs[0].Name == "transpose"; codecs = codecs[1:] {
		var order []int
		if json.Unmarshal(codecs[0].Settings.Order, &order) != nil || !slices.Equal(slices.Sorted(slices.Values(order)), chunks.Axes(len(z.axes))) {
			return damagedZarr("order to transpose by")
		}
		z.axes = permuted(z.axes, order)
	}
	if len(codecs) == 0 {
		return damagedZarr("codecs")
	}
	switch first := codecs[0]; {
	case first.Name == "sharding_indexed" && len(codecs) == 1 && z.shards == nil:
		return z.addShards(first.Settings)
	case first.Name == "sharding_indexed":
		return chunks.Unsupported("its shards lie within other shards, or are encoded as a whole, which is not read")
	case first.Name != "bytes":
		return unsupportedZarr("codec", first.Name)
	case first.Settings.Endian == "big":
		z.grid.Type = z.grid.Type.BigEndian()
	case first.Settings.Endian != "little" && first.Settings.Endian != "":
		return damagedZarr("endian")
	}
	for _, c := range codecs[1:] {
		if err := z.addByteCodec(c.Name, c.Settings); err != nil {
			return err
		}
	}
	return nil
}

var zarrCodecs = map[string]codec.Codec{
	"gzip": codec.Gzip(), "zlib": codec.Zlib(), "zstd": codec.Zstd(), "blosc": codec.Blosc(), "lz4": codec.LZ4Block(),
	"bz2": codec.Bzip2(), "shuffle": codec.Shuffle(4), "crc32c": codec.CRC32C(), "fletcher32": codec.Fletcher32(),
}

func (z *zarrArray) addByteCodec(name string, s zarrSettings) error {
	c, ok := zarrCodecs[strings.TrimPrefix(name, "numcodecs.")]
	switch {
	case !ok:
		return unsupportedZarr("codec", name)
	case s.Location != "" && s.Location != "end":
		return unsupportedZarr("codec", name+" at the "+s.Location)
	case c.Name == "shuffle" && s.ElementSize != nil:
		c = codec.Shuffle(max(*s.ElementSize, 1))
	}
	z.grid.Codecs = append(z.grid.Codecs, c)
	return nil
}

func (z *zarrArray) addShards(s zarrSettings) error {
	var inner, ofIndex []zarrExtension
	if json.Unmarshal(s.Codecs, &inner) != nil || json.Unmarshal(s.IndexCodecs, &ofIndex) != nil || len(ofIndex) == 0 || len(s.Chunk) != len(z.axes) {
		return damagedZarr("configuration of shards")
	}
	counts := permuted(z.grid.Chunk, z.axes)
	for i, size := range s.Chunk {
		if size < 1 || counts[i] < 1 || counts[i]%size != 0 {
			return damagedZarr("chunk_shape for its shards")
		}
		counts[i] /= size
	}
	size, ok := chunks.Product(counts, entryBytes)
	if !ok || size > chunks.MaxChunks*entryBytes {
		return chunks.Unsupported("its shards have more than the limit of %d chunks", chunks.MaxChunks)
	}
	for i, c := range ofIndex {
		if i == 0 && c.Name != "bytes" || i > 0 && c.Name != "crc32c" {
			return unsupportedZarr("index codec", c.Name)
		}
	}
	if !slices.Contains([]string{"", "start", "end"}, s.IndexLocation) {
		return damagedZarr("index_location")
	}
	index := zarrArray{grid: chunks.Grid{Type: chunks.Type{Kind: 'u', Size: 8}}}
	if err := index.addCodecs(ofIndex); err != nil {
		return err
	}
	z.shards = &zarrShards{axes: z.axes, counts: counts, size: size, indexFirst: s.IndexLocation == "start", indexType: index.grid.Type, indexCodecs: index.grid.Codecs}
	z.grid.Chunk = permuted(s.Chunk, inverse(z.axes))
	return z.addCodecs(inner)
}
