"""Self-training: the rounds of `finetune`, with pseudo-labelling between them."""

from mitoshot.blocks.runner import Runner
from mitoshot.core.options import Compute
from mitoshot.models.finetune import hyperparameters
from mitoshot.models.finetune.network import FULL_WIDTH, Network
from mitoshot.models.finetune.training import open_trainer
from mitoshot.models.manifest import InferenceSettings, ObjectSizes
from mitoshot.models.model import Model
from mitoshot.models.settings import Training
from mitoshot.training.pseudo_labels import PseudoLabeller
from mitoshot.training.training_set import TrainingSet
from mitoshot.training.unlabelled import choose_slabs


def run_rounds(
    runner: Runner,
    training_set: TrainingSet,
    sizes: ObjectSizes,
    scale: float,
    training: Training,
    compute: Compute,
    start: Model | None = None,
) -> Model:
    """Train from ImageNet weights or from `start`, at the working `scale`."""
    schedules = hyperparameters.WARM_START_ROUNDS if start else hyperparameters.ROUNDS
    rounds, inference = schedules[training.effort], _choose_inference(training, start)
    if start.manifest.input_depth > 1 if start else training.effort == "high":
        training_set = training_set.add_neighbor_means(runner, sizes.width)
    input_depth = 1 + any(example.neighbor_mean is not None for example in training_set.examples)
    slabs = choose_slabs(training_set, scale) if len(rounds) > 1 else []

    with open_trainer(training_set.examples, scale, training, compute) as trainer:

        def export(network: Network) -> Model:
            trained = trainer.export(network, inference, rounds)
            return training_set.build_model(trained, sizes, training, start)

        network = (
            Network.restore(start.training_result) if start else trainer.create_network(input_depth)
        )
        labeller, models, crop_fraction = None, [], 0.0
        if slabs:
            settings = hyperparameters.SELF_TRAINING[training.effort]
            teacher = trainer.train_teacher(settings.teacher_crops, settings.teacher_steps)
            labeller = PseudoLabeller(runner, slabs, teacher, settings.pixel_count, compute)
            crop_fraction = settings.crop_fraction
            for index, steps in enumerate(() if start else settings.ensemble_steps, 1):
                member = trainer.create_network(width=FULL_WIDTH)
                trainer.train(member, title=f"Training ensemble member {index}", steps=steps)
                models.append(export(member))
        for index, steps in enumerate(rounds, 1):
            trainer.train(
                network,
                labeller.create_examples(models, input_depth) if labeller and models else (),
                title=f"Training, round {index} of {len(rounds)}",
                steps=steps,
                lr_scale=hyperparameters.WARM_START_LR_SCALE if start else 1,
                # Artefacts slow the first steps from ImageNet weights.
                artefacts=index > 1 or start is not None,
                pseudo_label_fraction=crop_fraction,
            )
            models = [export(network)]
    return models[0]


def _choose_inference(training: Training, start: Model | None) -> InferenceSettings:
    if start:
        return start.manifest.inference
    is_high = training.effort == "high"
    return hyperparameters.HIGH_EFFORT_INFERENCE if is_high else InferenceSettings()
