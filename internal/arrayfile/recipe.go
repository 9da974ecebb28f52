package arrayfile

import (
	"fmt"
	"strings"
)

// Recipes are Python programs that find the file's name in p. The name is
// passed as an argument, so no character in it becomes code.
const (
	imageRecipe = `from PIL import Image; np.save(p, np.asarray(Image.open(p)))`
	textRecipe  = `np.save(p, np.loadtxt(p))`
	fitsRecipe  = `from astropy.io import fits; np.save(p, fits.getdata(p))`
	fabioRecipe = `import fabio; np.save(p, fabio.open(p).data)`
	tiffRecipe  = `import tifffile; np.save(p, tifffile.imread(p))`
	torchRecipe = `import torch; np.save(p, torch.load(p).numpy(force=True))`
	excelRecipe = `import pandas; np.save(p, pandas.read_excel(p, header=None).to_numpy(float))`
)

var recipes = map[string]string{
	".jpg": imageRecipe, ".jpeg": imageRecipe, ".bmp": imageRecipe, ".gif": imageRecipe,
	".webp": imageRecipe, ".pgm": imageRecipe, ".ppm": imageRecipe,
	".txt": textRecipe, ".tsv": textRecipe,
	".csv": `np.save(p, np.loadtxt(p, delimiter=","))`,
	".xls": excelRecipe, ".xlsx": excelRecipe,
	".json": `import json; np.save(p, json.load(open(p)))`,
	".nc":   `import netCDF4; np.save(p, np.asarray(netCDF4.Dataset(p)["VARIABLE"][...]))`,
	".mat":  `import scipy.io; np.save(p, scipy.io.loadmat(p)["VARIABLE"])`,
	".wav":  `import scipy.io.wavfile as wav; np.save(p, wav.read(p)[1])`,
	".fits": fitsRecipe, ".fit": fitsRecipe,
	".edf": fabioRecipe, ".cbf": fabioRecipe,
	".dcm":     `import pydicom; np.save(p, pydicom.dcmread(p).pixel_array)`,
	".nii":     `import nibabel; np.save(p, nibabel.load(p).get_fdata())`,
	".parquet": `import pandas; np.save(p, pandas.read_parquet(p).to_numpy())`,
	".pt":      torchRecipe, ".pth": torchRecipe,
}

func modeRecipe(mode string) string {
	return `from PIL import Image; np.save(p, np.asarray(Image.open(p).convert("` + mode + `")))`
}

// recipe says what to do with a file in a format that is not read.
func recipe(path string) string {
	const refusal = "only .npy, .npz, .h5, .tif, .png and .bin files are read; "
	if program, ok := recipes[extension(path)]; ok {
		return refusal + convertWith(program, path)
	}
	return refusal + "name raw little-endian data .bin, or load the file in Python and write it with np.save"
}

func convertWith(program, path string) string {
	quoted := "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	return fmt.Sprintf(`convert it to .npy with: python3 -c 'import sys, numpy as np; p = sys.argv[1]; %s' %s`, program, quoted)
}
