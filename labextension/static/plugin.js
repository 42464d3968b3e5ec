// Adds the CUDA language and the diagnostics to the editor of every code cell.

import { cudaDiagnostics } from "./diagnostics.js";
import { cudaLanguage } from "./language.js";

// `shared(name)` gives the application's own copy of a package.
export async function createPlugin(shared) {
  const packages = ["@jupyterlab/codemirror", "@codemirror/language", "@codemirror/state", "@codemirror/view"];
  const [jupyter, ...parts] = await Promise.all(packages.map(shared));
  const codemirror = Object.assign({}, ...parts);
  const [language, diagnostics] = [cudaLanguage(codemirror), cudaDiagnostics(codemirror)];
  return {
    id: "cudamagic:editor",
    description: "Edits CUDA cells as CUDA, and marks their diagnostics.",
    autoStart: true,
    requires: [jupyter.IEditorExtensionRegistry],
    activate(app, registry) {
      registry.addExtension({
        name: "cudamagic",
        factory: ({ model }) =>
          model.type === "code" && model.outputs
            ? jupyter.EditorExtensionRegistry.createImmutableExtension([
                language(model.sharedModel.getSource()),
                diagnostics(model.outputs),
              ])
            : null,
      });
    },
  };
}
