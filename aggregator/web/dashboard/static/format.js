// Numbers, times and words, as people read them. Null is unknown, and never zero.

const UNKNOWN = "unknown";
const DAY_SECONDS = 86400;
const known = (format) => (value) => (value === null || value === undefined ? UNKNOWN : format(value));
let words = new Map();

/** From now on, say "job" for "task" and so on, as the kind of worker does. */
export const useWords = (theirs) => (words = new Map(Object.entries(theirs)));
/** Our own text, never a user's, in those words. */
export const own = (text) => text.replace(/\w+/g, (word) => words.get(word) ?? word);

export const count = known((value) => Math.round(value).toLocaleString("en"));
export const rate = known((value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }));
/** As the planner's reasons give a number. */
export const precise = known((value) => value.toLocaleString("en", { maximumSignificantDigits: 3 }));
export const percent = known((value) => `${count(value)}%`);
/** Rounded down, so that a share that falls short never reads as enough. */
export const share = known((value) => `${Math.floor(value * 1000 + 1e-6) / 10}%`);
export const duration = known((seconds) => {
  if (seconds > 0 && seconds < 0.95) return seconds < 0.002 ? "0 s" : `${count(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toLocaleString("en", { maximumFractionDigits: 1 })} s`;
  return seconds < 5400 ? `${count(seconds / 60)} min` : `${rate(seconds / 3600)} h`;
});

const date = (at) => new Date(at * 1000);
const day = (at) => date(at).toLocaleDateString([], { month: "short", day: "numeric" });
export const clock = (at) => date(at).toLocaleTimeString([], { hourCycle: "h23" });
export const minute = (at) => date(at).toLocaleTimeString([], { hourCycle: "h23", hour: "2-digit", minute: "2-digit" });
/** To the nearest minute and in UTC, as the planner's reasons give a time. */
export const utc = (at) => `${date(at + 30).toISOString().slice(11, 16)} UTC`;
export const tick = (at, step) => (step >= DAY_SECONDS ? day(at) : minute(at));
export const moment = (at, now) => (day(at) === day(now) ? clock(at) : dayAndMinute(at, now));
export const dayAndMinute = (at, now) => (day(at) === day(now) ? minute(at) : `${day(at)}, ${minute(at)}`);
export const ago = (at, now) => `${duration(Math.max(0, Math.round(now - at)))} ago`;
export const plural = (number, noun) => `${count(number)} ${own(Math.round(number) === 1 ? noun : `${noun}s`)}`;
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
