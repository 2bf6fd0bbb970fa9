// Resolves the package's own name to src/, so that a script uses the public API of the checkout and needs no build.
import { registerHooks } from "node:module";

registerHooks({
  resolve(specifier, context, nextResolve) {
    const entry = /^turnlog(\/.+)?$/.exec(specifier);
    const source = entry && new URL(`../../src${entry[1] ?? ""}/index.ts`, import.meta.url).href;
    return nextResolve(source ?? specifier, context);
  },
});
