// Underlines what a cell's diagnostics point at, and offers their fixes. display/editor_marks.py describes a mark.

const COLOURS = { error: "#e5484d", warning: "#c27400", note: "#3b82f6" };

function marksOf(outputs) {
  return Array.from({ length: outputs.length }, (_, index) => outputs.get(index).metadata?.cudamagic?.marks)
    .filter(Array.isArray)
    .flat();
}

// Returns a function that makes the extension for an editor, given its cell's outputs.
export function cudaDiagnostics({ Decoration, EditorView, StateEffect, StateField, ViewPlugin, WidgetType }) {
  // It stands at the end of the line whose text it replaces.
  class FixButton extends WidgetType {
    constructor(fix) {
      super();
      this.fix = fix;
    }

    toDOM(view) {
      const button = Object.assign(document.createElement("button"), { className: "cm-cudaFix" });
      button.textContent = `Apply: ${this.fix.code}`;
      button.onmousedown = (event) => event.preventDefault(); // the editor keeps the focus
      button.onclick = () => {
        const { from, to } = view.state.doc.lineAt(view.posAtDOM(button));
        view.dispatch({ changes: { from, to, insert: this.fix.replacement }, userEvent: "input" });
        view.focus();
      };
      return button;
    }
  }

  // A line that has been edited since the cell ran gets nothing.
  function decorate(doc, marks) {
    const unedited = ({ line, text }) => line >= 1 && line <= doc.lines && doc.line(line).text === text;
    const ranges = new Map(); // a magic in a loop repeats its marks
    for (const mark of marks.filter(unedited)) {
      const { from, to } = doc.line(mark.line);
      const [start, end] = [mark.start, mark.end].map((at) => from + [...mark.text].slice(0, at).join("").length);
      if (start < end) {
        const look = { class: `cm-cudaMark cm-cudaMark-${mark.severity}`, attributes: { title: mark.message } };
        ranges.set(`${start} ${mark.message}`, Decoration.mark(look).range(start, end));
      }
      if (mark.fix && unedited(mark.fix)) {
        const button = Decoration.widget({ widget: new FixButton(mark.fix), side: 1 });
        ranges.set(`${mark.fix.line} ${mark.fix.code}`, button.range(doc.line(mark.fix.line).to));
      }
    }
    return Decoration.set([...ranges.values()], true);
  }

  // Decorations move with their lines, and go when the text of their line changes.
  function afterEdit(decorations, { changes, newDoc, startState }) {
    const kept = [];
    for (const each = decorations.iter(); each.value; each.next()) {
      const line = startState.doc.lineAt(each.from);
      const moved = newDoc.lineAt(changes.mapPos(line.from, 1));
      const shift = moved.from - line.from;
      if (moved.text === line.text) kept.push(each.value.range(each.from + shift, each.to + shift));
    }
    return Decoration.set(kept, true);
  }

  const setMarks = StateEffect.define();
  const field = StateField.define({
    create: () => Decoration.none,
    update(decorations, transaction) {
      const effect = transaction.effects.findLast((each) => each.is(setMarks));
      if (effect) return decorate(transaction.newDoc, effect.value);
      return transaction.docChanged ? afterEdit(decorations, transaction) : decorations;
    },
    provide: (self) => EditorView.decorations.from(self),
  });

  const theme = EditorView.baseTheme({
    ".cm-cudaMark": { textDecoration: "underline wavy", textDecorationSkipInk: "none", textUnderlineOffset: "2px" },
    ...Object.fromEntries(
      Object.entries(COLOURS).map(([severity, colour]) => [`.cm-cudaMark-${severity}`, { textDecorationColor: colour }]),
    ),
    ".cm-cudaFix": {
      marginLeft: "1.5em",
      padding: "0 6px",
      border: "1px solid #27964b",
      borderRadius: "4px",
      background: "#27964b22",
      color: "var(--jp-content-font-color1)",
      font: "inherit",
      fontSize: "90%",
      cursor: "pointer",
    },
  });

  return (outputs) => {
    const follow = ViewPlugin.define((view) => {
      let shown = JSON.stringify(marksOf(outputs));
      const update = () => {
        const marks = marksOf(outputs);
        if (shown === (shown = JSON.stringify(marks))) return;
        queueMicrotask(() => view.dispatch({ effects: setMarks.of(marks) })); // the editor may be in an update now
      };
      outputs.changed.connect(update);
      return { destroy: () => outputs.changed.disconnect(update) };
    });
    return [field.init((state) => decorate(state.doc, marksOf(outputs))), follow, theme];
  };
}
