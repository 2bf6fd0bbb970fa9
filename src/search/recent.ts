/** A short list that drops the items which were used longest ago, once their total weight is over `maxWeight`. */
export class RecentItems<Item> {
  /** The latest comes first. */
  readonly #items: Item[] = [];
  readonly #maxWeight: number;
  readonly #weightOf: (item: Item) => number;

  constructor(maxWeight: number, weightOf = (_item: Item): number => 1) {
    this.#maxWeight = maxWeight;
    this.#weightOf = weightOf;
  }

  /** The item that matches, or else a new one. The latest item is always kept, whatever its weight. */
  findOrAdd(matches: (item: Item) => boolean, create: () => Item): Item {
    const items = this.#items;
    const at = items.findIndex(matches);
    const item = (at < 0 ? undefined : items.splice(at, 1)[0]) ?? create();
    items.unshift(item);
    let weight = 0;
    const firstOver = items.findIndex((each) => {
      weight += this.#weightOf(each);
      return weight > this.#maxWeight;
    });
    if (firstOver >= 0) items.length = Math.max(1, firstOver);
    return item;
  }
}
