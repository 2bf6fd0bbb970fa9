// Runs miniflare for killable.ts, with the options that it sends.
import { convertV4MiniflareOptions, Miniflare } from "miniflare";

process.once("message", async (options: Parameters<typeof convertV4MiniflareOptions>[0]) => {
  const miniflare = new Miniflare(convertV4MiniflareOptions({ ...options, handleStructuredLogs() {} }));
  process.once("disconnect", () => void miniflare.dispose());
  process.send?.((await miniflare.ready).port);
});
