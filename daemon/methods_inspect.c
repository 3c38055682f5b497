#include "daemon/methods.h"
#include "workers/formats/quantized.h"
#include "workers/jobs/inspect.h"

static bool open_model(struct q_model *model, const char *path, struct q_error *err) {
    if (*path != '/') return q_fail(err, Q_INVALID, "\"%.500s\" must be an absolute path", path);
    return q_model_list(model, path, false, err) && q_model_open(model, err) &&
           q_model_fold(model, Q_FOLD_AS_DEFINED, err);
}

static bool list_tensors(struct q_call *call, const struct q_model *model, struct q_writer *result,
                         struct q_error *err) {
    for (const struct q_model_file *file = model->files; file < model->files + model->file_count;
         file++)
        for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count;
             t++) {
            if (!q_tensor_in_model(t)) continue;
            q_inspect_entry(t, q_call_begin_row(call));
            if (!q_call_end_row(call, err)) return false;
        }
    q_inspect_model(model, result);
    return q_call_put_rows(call, result, err);
}

bool q_method_inspect(struct q_call *call, struct q_writer *result, struct q_error *err) {
    const char *tensor = q_json_text(call->params, "tensor", NULL);
    const char *against = q_json_text(call->params, "against", NULL);
    if (against && !tensor)
        return q_fail(err, Q_INVALID, "name the tensor to compare, or use verify for all of them");
    struct q_model model = {0}, other = {0};
    const bool ok =
        open_model(&model, q_json_text(call->params, "model", ""), err) &&
        (!against || open_model(&other, against, err)) &&
        (tensor ? q_inspect_tensor(&model, tensor, against ? &other : NULL, &call->daemon->kernels,
                                   &call->caller->gone, result, err)
                : list_tensors(call, &model, result, err));
    q_model_close(&model);
    q_model_close(&other);
    return ok;
}
