// The job as a C++ programmer would do it without a device: native tree|product IN OUT.
// `tree` is nanoflann's k-d tree, and `product` is brute force on OpenBLAS. Both use every core.
// It trusts its input: one space between numbers, and a line feed after every record.
#include <cblas.h>
#include <fcntl.h>
#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <memory>
#include <nanoflann.hpp>
#include <numeric>
#include <string>
#include <vector>

struct Job {
    size_t n, d, classes, q, k;
    std::unique_ptr<float[]> values;  // not a vector, which would first fill them with zeros
    std::vector<int> labels;

    const float *point(size_t i) const { return &values[i * d]; }
    const float *query(size_t i) const { return point(n + i); }

    // What nanoflann asks of a set of points.
    size_t kdtree_get_point_count() const { return n; }
    float kdtree_get_pt(size_t i, size_t axis) const { return point(i)[axis]; }
    template <typename Box> bool kdtree_get_bbox(Box &) const { return false; }
};

// Each thread takes a stretch of whole lines, counts them to learn its place, and converts them.
static Job read_job(const char *path)
{
    const int file = open(path, O_RDONLY);
    const size_t size = lseek(file, 0, SEEK_END);
    auto text = static_cast<const char *>(mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0));
    const char *stop = text + size;
    auto take = [stop](const char *&at, auto &into) { at = std::from_chars(at, stop, into).ptr + 1; };

    Job job;
    take(text, job.n), take(text, job.d), take(text, job.classes), take(text, job.q), take(text, job.k);
    job.values.reset(new float[(job.n + job.q) * job.d]);
    job.labels.resize(job.n);

    const int threads = omp_get_max_threads();
    std::vector<const char *> cuts{text};
    for (int t = 1; t <= threads; t++)
        cuts.push_back(std::find(text + (stop - text) * t / threads - 1, stop, '\n') + 1);
    std::vector<size_t> firsts(threads + 1);
#pragma omp parallel for
    for (int t = 0; t < threads; t++)
        firsts[t + 1] = std::count(cuts[t], cuts[t + 1], '\n');
    std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
#pragma omp parallel for
    for (int t = 0; t < threads; t++) {
        const char *at = cuts[t];
        for (size_t record = firsts[t]; record < firsts[t + 1]; record++) {
            if (record < job.n)
                take(at, job.labels[record]);
            std::for_each_n(&job.values[record * job.d], job.d, [&](float &x) { take(at, x); });
        }
    }
    return job;
}

static int vote(const Job &job, const uint32_t *rows)
{
    thread_local std::vector<int> counts;
    counts.assign(job.classes, 0);
    std::for_each_n(rows, job.k, [&](uint32_t row) { counts[job.labels[row]]++; });
    return std::max_element(counts.begin(), counts.end()) - counts.begin();
}

// nanoflann is faster where it knows d, so it does for the first few.
template <int D = 8> static void by_tree(const Job &job, std::vector<int> &answers)
{
    if constexpr (D > 0)
        if (job.d != D)
            return by_tree<(D > 2 ? D - 1 : -1)>(job, answers);
    nanoflann::KDTreeSingleIndexAdaptorParams settings(20);
#if NANOFLANN_VERSION >= 0x150
    settings.n_thread_build = omp_get_max_threads();
#endif
    using Distance = nanoflann::L2_Simple_Adaptor<float, Job>;
    const nanoflann::KDTreeSingleIndexAdaptor<Distance, Job, D> tree(job.d, job, settings);

    std::vector<uint32_t> rows(job.k);
    std::vector<float> squares(job.k);
#pragma omp parallel for firstprivate(rows, squares) schedule(dynamic, 128)
    for (size_t i = 0; i < job.q; i++) {
        tree.knnSearch(job.query(i), job.k, rows.data(), squares.data());
        answers[i] = vote(job, rows.data());
    }
}

// A pair's score is |y|^2 / 2 - x.y, which orders a query's points as their distances do.
static void by_product(const Job &job, std::vector<int> &answers)
{
    constexpr size_t QUERIES = 192, POINTS = 768, RUN = 64;
    std::vector<float> halves(job.n + POINTS, INFINITY);  // the padding never scores
#pragma omp parallel for
    for (size_t i = 0; i < job.n; i++)
        halves[i] = std::inner_product(job.point(i), job.point(i + 1), job.point(i), 0.0f) / 2;

    std::vector<float> dots(QUERIES * POINTS), scores;
    std::vector<uint32_t> rows(QUERIES * job.k);
#pragma omp parallel for firstprivate(dots, scores, rows) schedule(dynamic)
    for (size_t top = 0; top < job.q; top += QUERIES) {
        const size_t height = std::min(QUERIES, job.q - top), k = job.k;
        scores.assign(height * k, INFINITY);  // each query's are sorted, beside its rows
        for (size_t left = 0; left < job.n; left += POINTS) {
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, height, std::min(POINTS, job.n - left),
                        job.d, 1, job.query(top), job.d, job.point(left), job.d, 0, dots.data(), POINTS);
            for (size_t cell = 0; cell < height * POINTS; cell += RUN) {
                const size_t list = cell / POINTS * k, row = left + cell % POINTS;
                const float *dot = &dots[cell], *half = &halves[row], last = scores[list + k - 1];
                int better = 0;
                for (size_t j = 0; j < RUN; j++)
                    better |= half[j] - dot[j] < last;
                for (size_t j = 0; better && j < RUN; j++) {
                    const float score = half[j] - dot[j];
                    size_t slot = list + k - 1;
                    if (score >= scores[slot])
                        continue;
                    for (; slot > list && scores[slot - 1] > score; slot--)
                        scores[slot] = scores[slot - 1], rows[slot] = rows[slot - 1];
                    scores[slot] = score, rows[slot] = row + j;
                }
            }
        }
        for (size_t i = 0; i < height; i++)
            answers[top + i] = vote(job, &rows[i * k]);
    }
}

int main(int, char **words)
{
    const Job job = read_job(words[2]);
    std::vector<int> answers(job.q);
    (std::string(words[1]) == "tree" ? by_tree<> : by_product)(job, answers);
    std::string lines;
    for (int label : answers)
        lines += std::to_string(label) + '\n';
    return !(std::ofstream(words[3]) << lines);
}
