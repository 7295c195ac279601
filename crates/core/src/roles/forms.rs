//! Reads an object as a single snapshot's or as a group's, so that one plan serves both.

use crate::{
    engine::{Context, Plan},
    views::{
        Key,
        snapshot::{Form, Formed},
    },
};

impl Form {
    pub(super) fn subject<'a, V: Formed>(self, cx: &mut Context<'a>) -> Plan<Option<&'a V>> {
        match self {
            Self::Single => cx.subject(),
            Self::Group => Ok(cx.subject::<V::Group>()?.map(|group| &**group)),
        }
    }

    pub(super) fn get<'a, V: Formed>(self, cx: &mut Context<'a>, key: &Key) -> Plan<Option<&'a V>> {
        match self {
            Self::Single => cx.get(key),
            Self::Group => Ok(cx.get::<V::Group>(key)?.map(|group| &**group)),
        }
    }

    pub(super) fn all<'a, V: Formed>(self, cx: &mut Context<'a>) -> Plan<Vec<&'a V>> {
        Ok(match self {
            Self::Single => cx.all()?.collect(),
            Self::Group => cx.all::<V::Group>()?.map(|group| &**group).collect(),
        })
    }
}
