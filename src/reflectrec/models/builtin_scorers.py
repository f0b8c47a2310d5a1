"""Importing this module registers the `kind` of every built-in scorer, without their models."""

import reflectrec.models.baselines.scorer
import reflectrec.models.cranet.scorer
import reflectrec.models.dccr.scorer
import reflectrec.models.ensemble.scorer
import reflectrec.models.linear.scorer
import reflectrec.models.wrappers.funnel
import reflectrec.models.wrappers.new_items
import reflectrec.models.wrappers.temporal_bias  # noqa: F401
