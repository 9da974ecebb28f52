package catalog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A manifest's file has the format's number, a checksum of the rest, and then a struct as msgpack.
const manifestHead = 8

// ErrNewer matches the error for a manifest in a format that is not known yet.
var ErrNewer = errors.New("a newer clfleet wrote it")

var errDamaged = errors.New("its manifest is damaged")

// ReadManifest fills in a struct with those fields of a manifest that it has.
func ReadManifest[M any](path string, m *M) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if len(data) < manifestHead || binary.LittleEndian.Uint32(data[4:]) != crc32.ChecksumIEEE(data[manifestHead:]) {
		return errDamaged
	}
	if format := binary.LittleEndian.Uint32(data); format > records.Format {
		return fmt.Errorf("%w, in format %d; upgrade this one", ErrNewer, format)
	}
	if msgpack.Unmarshal(data[manifestHead:], m) != nil {
		return errDamaged
	}
	return nil
}

// WriteManifest replaces a manifest at once. It is not synced: after a crash, an older one or none only makes jobs run again.
func WriteManifest[M any](path string, m *M) error {
	data, err := msgpack.Marshal(m)
	if err != nil {
		return err
	}
	head := binary.LittleEndian.AppendUint32(nil, records.Format)
	head = binary.LittleEndian.AppendUint32(head, crc32.ChecksumIEEE(data))
	temporary := fmt.Sprint(path, ".", os.Getpid())
	if err := os.WriteFile(temporary, append(head, data...), 0o666); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	disk.InheritInGroup(temporary)
	return os.Rename(temporary, path)
}
