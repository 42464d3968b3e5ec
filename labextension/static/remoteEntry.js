// The container that JupyterLab and Notebook 7 load: https://webpack.js.org/concepts/module-federation/
// The extension uses only packages that the application shares, so it needs no bundler, and these files are its source.
(() => {
  const pluginUrl = new URL("plugin.js", document.currentScript.src);
  let sharedScope;

  async function shared(name) {
    const versions = Object.values(sharedScope[name]);
    const factory = await (versions.find((version) => version.loaded) ?? versions[0]).get();
    return factory();
  }

  (window._JUPYTERLAB ??= {}).cudamagic = {
    init(scope) {
      sharedScope = scope;
    },
    async get() {
      const plugin = await (await import(pluginUrl)).createPlugin(shared);
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();
