/** A map that forgets its least recently used values once their sizes add up to more than `maxSize`. */
export class BoundedCache<Value> {
  readonly #items = new Map<string, { key: string; value: Value; size: number }>();
  readonly #maxSize: number;
  #size = 0;

  constructor(maxSize: number) {
    this.#maxSize = maxSize;
  }

  get(key: string): Value | undefined {
    const item = this.#items.get(key);
    if (item) this.set(item.key, item.value, item.size);
    return item?.value;
  }

  /** The newest value stays, however large it is. */
  set(key: string, value: Value, size: number): void {
    this.#delete(key);
    this.#size += size;
    if (this.#size > this.#maxSize) {
      for (const oldest of this.#items.keys()) {
        this.#delete(oldest);
        if (this.#size <= this.#maxSize) break;
      }
    }
    this.#items.set(key, { key, value, size });
  }

  #delete(key: string): void {
    this.#size -= this.#items.get(key)?.size ?? 0;
    this.#items.delete(key);
  }
}
