import * as z from "zod";

const CITIES = ["Amsterdam", "Lisbon", "Kraków", "Osaka", "Toronto"];
const byId = z.object({ id: z.number() });

/** One order in five is late. */
function order(id: number) {
  return {
    id,
    placed: `2026-03-${10 + (id % 19)}`,
    customer: `Customer ${id % 5_000}`,
    city: CITIES[id % CITIES.length],
    items: 1 + (id % 4),
    amount: id % 100,
    late: id % 5 === 0,
  };
}

const orders = (count: number): ReturnType<typeof order>[] => Array.from({ length: count }, (_, id) => order(id));

/** The same orders as CSV. */
export function ordersCsv(count: number): string {
  return [Object.keys(order(0)), ...orders(count).map(Object.values)].join("\n");
}

export const INSTRUCTIONS = "You look after a shop's orders.";

/** The tools that every system has in the comparison of scripts. Only `refund` needs approval. */
export const shop = {
  list_orders: {
    description: "List the ids of the latest orders",
    schema: z.object({ count: z.number() }),
    run: ({ count }: { count: number }) => Array.from({ length: count }, (_, id) => id),
  },
  get_order: { description: "Get one order", schema: byId, run: ({ id }: { id: number }) => order(id) },
  refund: { description: "Refund an order", schema: byId, run: ({ id }: { id: number }) => ({ refunded: id }) },
  export_orders: {
    description: "Get the latest orders in full",
    schema: z.object({ count: z.number(), csv: z.boolean().optional() }),
    run: ({ count, csv }: { count: number; csv?: boolean }) => (csv ? ordersCsv(count) : orders(count)),
  },
};

/** A tool of the shop, with its parameters' type erased. */
export interface ShopTool {
  description: string;
  schema: z.ZodType;
  run(params: unknown): unknown;
}

export const shopTools: [name: string, tool: ShopTool][] = Object.entries(shop);
