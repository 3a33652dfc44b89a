//! Decides which of a program's tables answers for an address.

use std::{cell::OnceCell, rc::Rc};

use crate::{
    Frame,
    arch::{self, Call},
    cfi::Cfi,
    demangle::{demangled, is_mangled},
    dwarf::{Description, Dwarf, OpenSplit},
    go::{GoFrame, GoTable},
    image::Image,
    plt::{Plt, Target},
    rule::Rule,
    symbols::{Symbol, Symbols, stem},
};

/// The files that describe one program or library.
pub struct Parts {
    pub program: Image,
    /// Its separate debug file, which must be from the same build.
    pub debug: Option<Image>,
    /// Files that may be the one that dwz made. The right one is found by its id.
    pub supplements: Vec<Image>,
    /// Its `.dwp` file.
    pub package: Option<Image>,
    /// Gives the files that may be the `.dwo` file with a path. The right one is found by its id.
    pub open_split: OpenSplit,
}

/// What is known of how to leave the frame at an instruction.
pub enum Unwinding {
    Rule(Rule),
    Go(GoFrame),
    /// No table covers it. `start` is that of its function, if it has a symbol.
    Unknown {
        start: Option<u64>,
    },
}

pub struct Binary {
    program: Rc<Image>,
    debug: Option<Rc<Image>>,
    supplement: Option<Rc<Image>>,
    package: Option<Rc<Image>>,
    open_split: OpenSplit,
    cfi: Cfi,
    go: Option<GoTable>,
    plt: Plt,
    /// These two are read when first needed, which for most Go programs is never.
    symbols: OnceCell<Symbols>,
    dwarf: OnceCell<Option<Dwarf>>,
}

impl Binary {
    pub fn new(Parts { program, debug, supplements, package, open_split }: Parts) -> Self {
        let (program, debug) = (Rc::new(program), debug.map(Rc::new));
        let with_dwarf = with_dwarf(&program, debug.as_ref());
        Self {
            supplement: supplements
                .into_iter()
                .find(|it| it.is_supplement_of(with_dwarf))
                .map(Rc::new),
            package: package.map(Rc::new),
            open_split,
            cfi: Cfi::read(&program, debug.as_ref()),
            go: GoTable::read(&program),
            plt: Plt::default(),
            symbols: OnceCell::new(),
            dwarf: OnceCell::new(),
            program,
            debug,
        }
    }

    /// An estimate of the memory of the tables that have been read.
    pub fn bytes(&self) -> usize {
        self.cfi.bytes()
            + self.go.as_ref().map_or(0, GoTable::bytes)
            + self.symbols.get().map_or(0, Symbols::bytes)
            + self.dwarf.get().and_then(Option::as_ref).map_or(0, |dwarf| dwarf.bytes)
    }

    /// The inlined functions at an instruction, innermost first, and then the one that holds them.
    /// Empty if that has no name.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        if !self.is_intact() {
            return Vec::new();
        }
        if let Some(frames) = self.go.as_ref().and_then(|go| go.frames(&self.program, address)) {
            return frames;
        }
        if let Some(function) = self.stub_name(address) {
            return vec![Frame { function, ..Frame::default() }];
        }
        let bare = || Description { frames: vec![Frame::default()], has_linkage_name: false };
        let Description { mut frames, has_linkage_name } =
            self.describe(address).unwrap_or_else(bare);
        if let Some((outer, symbol)) = frames.last_mut().zip(self.function(address)) {
            let name = self.symbols().name(symbol);
            if outer.function.is_empty() || !has_linkage_name && is_mangled(name) {
                outer.function = demangled(stem(name));
            }
            if let Some(distinction) = self.symbols().distinction(symbol) {
                outer.function += &format!(" ({distinction})");
            }
        }
        if frames.last().is_some_and(|outer| outer.function.is_empty()) {
            Vec::new()
        } else {
            frames
        }
    }

    /// The variable that covers `address`, and the offset in it.
    pub fn variable(&self, address: u64) -> Option<(String, u64)> {
        let symbols = self.is_intact().then(|| self.symbols())?;
        let symbol = symbols.variable(address)?;
        Some((demangled(symbols.name(symbol)), address - symbol.start))
    }

    /// The start of the unwind entry that covers `address`. Stripping keeps these.
    pub fn entry_start(&self, address: u64) -> Option<u64> {
        Some(self.cfi.piece(address)?.start)
    }

    /// If `is_return`, `address` is the last byte of a call, and not the start of an instruction.
    pub fn unwinding(&self, address: u64, is_return: bool) -> Unwinding {
        if !self.program.is_native || !self.is_intact() {
            return Unwinding::Unknown { start: None };
        }
        if let Some(frame) = self.go.as_ref().and_then(|go| go.frame(address)) {
            return Unwinding::Go(frame);
        }
        if let Some(rule) = self.cfi.rule(address) {
            return Unwinding::Rule(rule);
        }
        let start = self.function(address).map(|symbol| symbol.start);
        // By the time of a call, the prologue has run.
        if is_return && start.is_some_and(|start| arch::sets_frame_pointer(&self.program, start)) {
            return Unwinding::Rule(Rule::frame_pointer());
        }
        let pushed = match Plt::stub(&self.program, address) {
            _ if is_return => None,
            Some(stub) => stub.has_pushed_nothing.then_some(0),
            None => arch::bytes_pushed(&self.program, start, address),
        };
        pushed.map_or(Unwinding::Unknown { start }, |it| Unwinding::Rule(Rule::with_pushed(it)))
    }

    /// None if no call ends at `address`.
    pub fn call_before(&self, address: u64) -> Option<Call> {
        arch::call_before(&self.program, address)
    }

    fn is_intact(&self) -> bool {
        let others = [&self.debug, &self.supplement, &self.package];
        self.program.is_intact() && others.into_iter().flatten().all(|image| image.is_intact())
    }

    fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let full = [self.debug.as_deref(), Some(&*self.program)].into_iter().flatten();
            let has_full = full.clone().any(|image| image.section(".symtab").is_some());
            let mini = if has_full { None } else { self.program.mini_debug_info() };
            Symbols::read(&self.program, full.chain(&mini))
        })
    }

    fn function(&self, address: u64) -> Option<&Symbol> {
        self.symbols().function(address, |address| self.cfi.piece(address))
    }

    fn stub_name(&self, address: u64) -> Option<String> {
        let name = match self.plt.target(&self.program, address)? {
            Target::Named(name) => demangled(&name),
            Target::At(chooser) => demangled(self.symbols().name(self.function(chooser)?)),
        };
        Some(name + "@plt")
    }

    fn describe(&mut self, address: u64) -> Option<Description> {
        self.dwarf.get_or_init(|| {
            let image = Some(with_dwarf(&self.program, self.debug.as_ref()));
            let image = image.filter(|image| image.has_dwarf())?;
            Dwarf::read(image, self.supplement.as_ref(), self.package.as_ref())
        });
        self.dwarf.get_mut()?.as_mut()?.describe(address, &self.open_split)
    }
}

fn with_dwarf<'a>(program: &'a Image, debug: Option<&'a Rc<Image>>) -> &'a Image {
    debug.filter(|debug| debug.has_dwarf()).map_or(program, |debug| debug)
}
