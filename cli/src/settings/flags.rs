//! The flags of a struct of settings, kept apart until the file and the variables have been read.

use std::marker::PhantomData;

use clap::{ArgMatches, Args, FromArgMatches, parser::ValueSource};

/// Those of `T`'s flags that the user typed. Their defaults are left out, or they would hide the other sources.
pub(crate) struct Flags<T> {
    typed: ArgMatches,
    settings: PhantomData<T>,
}

impl<T: Args> Flags<T> {
    /// `settings`, with each typed flag in the place of its setting.
    pub(crate) fn over(&self, mut settings: T) -> Result<T, clap::Error> {
        settings.update_from_arg_matches(&self.typed)?;
        Ok(settings)
    }
}

impl<T> FromArgMatches for Flags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut typed = matches.clone();
        for id in matches.ids().map(clap::Id::as_str) {
            if matches.value_source(id) == Some(ValueSource::DefaultValue) {
                // It fails only for an id that the matches do not know.
                let _ = typed.try_clear_id(id);
            }
        }
        Ok(Self { typed, settings: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl<T: Args> Args for Flags<T> {
    fn augment_args(command: clap::Command) -> clap::Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        T::augment_args_for_update(command)
    }
}
