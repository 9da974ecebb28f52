// Writes numbers for people.

export const whole = new Intl.NumberFormat("en").format;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const percent = (share) => `${Math.floor(100 * share)}%`;
export const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

function scaled(n, units) {
  const [size, name] = units.findLast(([size]) => n >= size) ?? units[0];
  return `${whole(Number((n / size).toPrecision(3)))} ${name}`;
}

export const bytes = (n) => scaled(n, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map((name, i) => [1024 ** i, name]));

export const nanoseconds = (n) => (n < 60e9 ? scaled(n, [[1e3, "µs"], [1e6, "ms"], [1e9, "s"]]) : roughly(n / 1e9));

export function roughly(seconds) {
  const units = [[1, "s"], [60, "min"], [3600, "h"], [86400, "days"]];
  const [size, name] = units.findLast(([size]) => seconds >= 2 * size) ?? units[0];
  return `${whole(Math.max(Math.round(seconds / size), 1))} ${name}`;
}

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
export const ago = (time, now) => `${roughly((Date.parse(now) - Date.parse(time)) / 1000)} ago`;
