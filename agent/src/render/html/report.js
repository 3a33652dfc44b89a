// Sorting, search and the flame graphs. Names reach the page only through textContent and title.
'use strict';

/** A table shows this many rows until the reader asks for all. */
const FIRST_ROWS = 12;
const FRAME_HEIGHT = 22;
const LEAST_FRAME_WIDTH = 2;

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function duration(ns) {
  const [size, unit] = [[1e9, 's'], [1e6, 'ms'], [1e3, 'us']].find(([size]) => ns >= size * 0.9995) ?? [1, 'ns'];
  const value = ns / size;
  return `${value.toFixed(size === 1 ? 0 : (value < 9.995) + (value < 99.95))} ${unit}`;
}

function makeSortable(box) {
  const body = box.querySelector('tbody'), rows = [...body.rows], filter = box.querySelector('input');
  const headings = [...box.querySelectorAll('th')], more = element('button', { type: 'button' });
  let showsAll = false;
  const show = () => {
    const wanted = filter.value.trim().toLowerCase();
    const matching = rows.filter(row => [...row.cells].some(cell => cell.textContent.toLowerCase().includes(wanted)));
    const shown = new Set(showsAll ? matching : matching.slice(0, FIRST_ROWS));
    rows.forEach(row => { row.hidden = !shown.has(row); });
    more.hidden = matching.length <= FIRST_ROWS;
    more.textContent = showsAll ? 'Show fewer' : `Show all ${matching.length}`;
    box.querySelector('.tools').hidden = rows.length <= FIRST_ROWS && !wanted && document.activeElement !== filter;
    box.querySelector('.status').textContent = wanted ? `${matching.length} of ${rows.length} rows match.` : '';
  };
  const sort = (heading, column) => {
    const isText = heading.classList.contains('left'), before = heading.getAttribute('aria-sort');
    const rises = before ? before === 'descending' : isText;
    const order = (a, b) => isText
      ? a.textContent.localeCompare(b.textContent, 'en', { numeric: true })
      : (a.dataset.n ?? -1) - (b.dataset.n ?? -1);
    rows.sort((a, b) => (rises ? 1 : -1) * order(a.cells[column], b.cells[column]));
    headings.forEach(other => other.removeAttribute('aria-sort'));
    heading.setAttribute('aria-sort', rises ? 'ascending' : 'descending');
    body.append(...rows);
    show();
  };
  headings.forEach((heading, column) => heading.replaceChildren(
    element('button', { type: 'button', textContent: heading.textContent, onclick: () => sort(heading, column) })));
  more.onclick = () => { showsAll = !showsAll; show(); };
  filter.oninput = show;
  box.querySelector('.scroll').after(more);
  show();
}

/** Each line is a frame's depth, its two weights and its name. It follows its caller. */
function readFrames(box) {
  const root = { name: 'all', first: +box.dataset.first, second: +box.dataset.second, depth: 0, children: [] };
  const callers = [root];
  for (const line of box.querySelector('pre').textContent.split('\n').filter(Boolean)) {
    const [depth, first, second, name] = line.split('\t');
    const frame = { name, first: +first, second: +second, depth: +depth + 1, children: [], parent: callers[depth] };
    frame.parent.children.push(frame);
    callers[frame.depth] = frame;
  }
  return root;
}

class FlameGraph {
  constructor(figure, root) {
    Object.assign(this, { root, zoom: root, wanted: '', mode: figure.dataset.weight });
    this.graph = figure.querySelector('.graph');
    this.status = figure.querySelector('.status');
    this.graph.onkeydown = event => this.press(event);
    this.graph.onmouseleave = () => this.summarise();
  }

  weight(frame) {
    return this.mode === 'difference' ? frame.first + frame.second : frame[this.mode];
  }

  share(ns) {
    return `${(100 * ns / this.weight(this.root)).toFixed(1)}%`;
  }

  change(frame) {
    return (frame.second < frame.first ? '-' : '+') + duration(Math.abs(frame.second - frame.first));
  }

  describe(frame) {
    return this.mode === 'difference'
      ? `${frame.name}: ${this.change(frame)}, from ${duration(frame.first)} to ${duration(frame.second)}`
      : `${frame.name}: ${duration(this.weight(frame))}, ${this.share(this.weight(frame))}`;
  }

  matches(frame) {
    return this.wanted !== '' && frame !== this.root && frame.name.toLowerCase().includes(this.wanted);
  }

  /** A match inside another match counts once. */
  summarise() {
    const outermost = frame => this.matches(frame) ? [frame] : frame.children.flatMap(outermost);
    const found = outermost(this.root), sum = side => found.reduce((ns, frame) => ns + frame[side], 0);
    const all = { name: 'Matches', first: sum('first'), second: sum('second') };
    this.status.textContent = !this.weight(this.root) ? 'The trace has no such time.'
      : !this.wanted ? this.describe(this.zoom)
      : this.weight(all) ? this.describe(all) : 'Nothing matches.';
  }

  button(frame, left, width) {
    const button = element('button', { type: 'button', tabIndex: frame === this.zoom ? 0 : -1, title: this.describe(frame) });
    const isDifference = this.mode === 'difference', growth = (frame.second - frame.first) / this.weight(frame);
    const hash = [...frame.name].reduce((sum, it) => (sum * 31 + it.codePointAt(0)) % 997, 0);
    const hue = isDifference ? (growth > 0 ? 5 : 215) : (this.mode === 'first' ? 10 : 185) + hash % 40;
    button.textContent = isDifference ? `${frame.name} ${this.change(frame)}` : frame.name;
    button.style.cssText = `left:${left}%;width:${width}%;top:${frame.depth * FRAME_HEIGHT}px;--hue:${hue}`;
    if (isDifference) button.classList.add(Math.abs(growth) < 0.05 ? 'level-with' : growth > 0 ? 'grew' : 'shrank');
    button.classList.toggle('found', this.matches(frame));
    button.classList.toggle('caller', frame.depth < this.zoom.depth);
    button.onclick = () => this.zoomTo(frame);
    button.onfocus = button.onmouseenter = () => { this.status.textContent = button.title; };
    this.drawn.set(button, { frame, left });
    return button;
  }

  draw() {
    const sheet = element('div'), least = 100 * LEAST_FRAME_WIDTH / this.graph.clientWidth;
    let deepest = 0;
    this.drawn = new Map();
    const place = (frame, left) => {
      const width = 100 * this.weight(frame) / this.weight(this.zoom);
      if (width >= least) {
        deepest = Math.max(deepest, frame.depth + 1);
        sheet.append(this.button(frame, left, width));
        [...frame.children].sort((a, b) => this.weight(b) - this.weight(a)).reduce((at, child) => place(child, at), left);
      }
      return left + width;
    };
    for (let caller = this.zoom.parent; caller; caller = caller.parent) sheet.prepend(this.button(caller, 0, 100));
    place(this.zoom, 0);
    sheet.style.height = `${deepest * FRAME_HEIGHT}px`;
    this.graph.replaceChildren(sheet);
    this.summarise();
  }

  zoomTo(frame) {
    this.zoom = frame;
    this.draw();
    this.graph.querySelector('[tabindex="0"]').focus();
  }

  search(text) {
    this.wanted = text.trim().toLowerCase();
    this.draw();
    const first = this.graph.querySelector('.found');
    this.graph.scrollTop = first ? first.offsetTop - this.graph.clientHeight / 2 : 0;
  }

  press(event) {
    const { frame, left } = this.drawn.get(event.target) ?? {};
    if (!frame) return;
    if (event.key === 'Escape') return this.zoomTo(this.root);
    const all = [...this.drawn], row = all.filter(([, it]) => it.frame.depth === frame.depth);
    const choose = {
      ArrowUp: () => all.find(([, it]) => it.frame === frame.parent),
      ArrowDown: () => all.find(([, it]) => it.frame.parent === frame),
      ArrowLeft: () => row.findLast(([, it]) => it.left < left),
      ArrowRight: () => row.find(([, it]) => it.left > left),
    }[event.key];
    if (!choose) return;
    event.preventDefault();
    const [next] = choose() ?? [event.target];
    event.target.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  }
}

function drawFlames(box) {
  const root = readFrames(box), search = box.querySelector('input');
  const graphs = [...box.querySelectorAll('.flame')].map(figure => new FlameGraph(figure, root));
  box.querySelector('.tools').hidden = false;
  search.oninput = () => graphs.forEach(graph => graph.search(search.value));
  box.querySelector('.reset').onclick = () => graphs.forEach(graph => { graph.zoom = root; graph.draw(); });
  let width;
  const redraw = () => {
    if (width !== box.clientWidth) graphs.forEach(graph => graph.draw());
    width = box.clientWidth;
  };
  addEventListener('resize', redraw);
  redraw();
}

/** A link from a finding searches for its name in the section that it leads to. */
function makeLead(link) {
  link.onclick = () => {
    const search = document.querySelector(link.hash)?.closest('section').querySelector('input');
    if (!search) return;
    search.value = link.dataset.find;
    search.oninput();
  };
}

document.querySelectorAll('.sortable').forEach(makeSortable);
document.querySelectorAll('.flames').forEach(drawFlames);
document.querySelectorAll('a[data-find]').forEach(makeLead);
