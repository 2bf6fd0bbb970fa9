// Keeps the identity of what has not changed, by which a page knows that it need not draw a part again.

/** Returns `next`, but with the old object for each item that has not changed, and the old list if none has. */
export function reuseUnchanged<T extends object>(old: T[], next: T[]): T[] {
  const items = next.map((item) => old.find((other) => isShallowEqual(other, item)) ?? item);
  return isShallowEqual(old, items) ? old : items;
}

export function isShallowEqual(a: object, b: object): boolean {
  return Object.keys({ ...a, ...b }).every((key) => Reflect.get(a, key) === Reflect.get(b, key));
}
