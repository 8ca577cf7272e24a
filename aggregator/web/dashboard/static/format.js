// Numbers and times, as people read them. Null is unknown, and never zero.

const UNKNOWN = "unknown";
const known = (format) => (value) => (value === null || value === undefined ? UNKNOWN : format(value));

export const count = known((value) => Math.round(value).toLocaleString("en"));
export const rate = known((value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }));
export const percent = known((value) => `${count(value)}%`);
export const duration = known((seconds) => {
  if (seconds < 90) return `${rate(seconds)} s`;
  return seconds < 5400 ? `${count(seconds / 60)} min` : `${rate(seconds / 3600)} h`;
});

export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hourCycle: "h23" });
export const ago = (at, now) => `${duration(Math.max(0, Math.round(now - at)))} ago`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
