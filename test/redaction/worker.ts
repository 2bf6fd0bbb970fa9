// The product's worker, whose objects can be made to die at a given write.
import product, { Conversation as Product, Index as ProductIndex } from "../worker/object/product-worker.ts";

export { Ledger } from "../worker/object/product-worker.ts";

/** How many more writes, in any object, until one dies. It dies before the write or, with `isAfter`, once that is durable. */
let fuse = { writes: Infinity, isAfter: false };

function dieAt(ctx: DurableObjectState, write: () => unknown) {
  if (fuse.writes-- !== 0) return write();
  if (!fuse.isAfter) ctx.abort("Killed before a write.");
  const result = write();
  void Promise.resolve(result)
    .then(() => ctx.storage.sync())
    .then(() => ctx.abort("Killed after a write."))
    .catch(() => {});
  return result;
}

export class Conversation extends Product {
  constructor(ctx, env) {
    super(ctx, env);
    const { sql } = ctx.storage;
    const { exec } = sql;
    sql.exec = (query, ...bindings) =>
      /^(INSERT|DELETE)/.test(query) ? dieAt(ctx, () => exec(query, ...bindings)) : exec(query, ...bindings);
    // Sub-agents' ids do not name a store, and they have no files.
    const bucket = this.files;
    if (bucket) this.files = { ...bucket, delete: (keys) => dieAt(ctx, () => bucket.delete(keys)) };
  }

  /** Every row of every table, as text. */
  rows() {
    const tables = this.sql("SELECT name FROM sqlite_master WHERE name LIKE 'turnlog%' AND type = 'table'");
    const cells = tables.flatMap(({ name }) => this.sql(`SELECT * FROM ${name}`).flatMap(Object.values));
    return cells.map((cell) => (cell instanceof ArrayBuffer ? new TextDecoder().decode(cell) : cell)).join("\n");
  }
}

export class Index extends ProductIndex {
  async add(id, title) {
    await dieAt(this.ctx, () => super.add(id, title));
  }

  update(id, change) {
    dieAt(this.ctx, () => super.update(id, change));
  }
}

export default {
  async fetch(request, env, context) {
    const { pathname } = new URL(request.url);
    if (pathname === "/fuse") {
      const { writes } = fuse;
      fuse = { writes: Infinity, ...(await request.json()) };
      return Response.json({ hasBlown: writes < 0 });
    }
    if (pathname.startsWith("/once/")) {
      const body = JSON.stringify({ op: "command", verb: "redact", input: await request.json() });
      const object = env.CONVERSATION.getByName(JSON.stringify(["owner", pathname.slice("/once/".length)]));
      const answered = object.fetch("http://object/", { method: "POST", body }).then((response) => response.text());
      return new Response(await answered.catch(() => "killed"));
    }
    if (pathname !== "/bucket-texts") return product.fetch(request, env, context);
    const { objects } = await env.FILES.list();
    return Response.json(await Promise.all(objects.map(async ({ key }) => (await env.FILES.get(key))?.text())));
  },
};
