package arrayfile

import (
	"fmt"
	"strings"

	"github.com/clfleet/clfleet/internal/chunks"
)

// recipes are Python programs, by the extension that they convert. Each finds the file's
// name in p, which is passed as an argument so that no character in it becomes code.
var recipes = map[string]string{
	".txt":  `np.save(p, np.loadtxt(p))`,
	".tsv":  `np.save(p, np.loadtxt(p, delimiter="\t"))`,
	".csv":  `np.save(p, np.loadtxt(p, delimiter=",", encoding="utf-8-sig"))`,
	".json": `import json; np.save(p, json.load(open(p)))`,
}

// modeRecipe gives a picture the channels of one of Pillow's modes. A grey one has an axis for them only if it is added.
func modeRecipe(mode string, addAxis bool) string {
	array := `np.asarray(Image.open(p).convert("` + mode + `"))`
	if addAxis {
		array += "[..., None]"
	}
	return "from PIL import Image; np.save(p, " + array + ")"
}

// libraries read the formats in which the user has to choose a frame, a variable or a scale.
var libraries = map[string]string{
	".bmp": "Pillow", ".gif": "Pillow", ".webp": "Pillow", ".pgm": "Pillow", ".ppm": "Pillow", ".jp2": "Pillow",
	".lsm": "tifffile", ".svs": "tifffile", ".ndpi": "tifffile",
	".mrc": "mrcfile", ".mrcs": "mrcfile", ".map": "mrcfile", ".rec": "mrcfile", ".st": "mrcfile",
	".xls": "pandas", ".xlsx": "pandas", ".parquet": "pandas",
	".nc": "netCDF4", ".mat": "scipy.io", ".wav": "scipy.io",
	".fits": "astropy", ".fit": "astropy", ".edf": "fabio", ".cbf": "fabio",
	".dcm": "pydicom", ".nii": "nibabel", ".pt": "torch", ".pth": "torch",
}

// unknownFormat says what to do with a file in a format that is not read.
func unknownFormat(path string) error {
	advice := "load it in Python, and write it with np.save"
	switch ext := extension(path); {
	case recipes[ext] != "":
		advice = convertWith(recipes[ext], path)
	case libraries[ext] != "":
		advice = loadWith(libraries[ext])
	case ext == ".raw" || ext == ".dat" || ext == "":
		advice += "; or name it .bin, if it has only little-endian numbers and no header"
	}
	return chunks.Unsupported("only .npy, .npz, HDF5, Zarr, TIFF, PNG, JPEG and .bin files are read; %s", advice)
}

func loadWith(library string) string {
	return "load it in Python with " + library + ", and write what you need with np.save"
}

func convertWith(program, path string) string {
	quoted := "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	return fmt.Sprintf(`convert it to .npy with: python3 -c 'import sys, numpy as np; p = sys.argv[1]; %s' %s`, program, quoted)
}
