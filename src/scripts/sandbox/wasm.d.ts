// wrangler turns the import of a .wasm file into a compiled module. scripts/build-engine.js makes the files.
declare module "*.wasm" {
  const module: WebAssembly.Module;
  export default module;
}
