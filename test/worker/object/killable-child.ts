// Runs miniflare for killable.ts, with the options that it sends.
import { convertV4MiniflareOptions, Miniflare } from "miniflare";

process.once("message", async (options: Parameters<typeof convertV4MiniflareOptions>[0]) => {
  const handleStructuredLogs = ({ message }: { message: string }) => void process.send?.({ line: message });
  const miniflare = new Miniflare(convertV4MiniflareOptions({ ...options, handleStructuredLogs }));
  process.once("disconnect", () => void miniflare.dispose());
  process.send?.({ port: (await miniflare.ready).port });
});
